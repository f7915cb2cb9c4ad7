#pragma once

#include "subtile/cl/context.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// The progress of one command.
class Event : public detail::Wrapper<cl_event> {
 public:
  SUBTILE_CL_CONSTRUCTORS(Event, Wrapper)

  /// `clGetEventProfilingInfo`, into `*result`.
  template <typename T>
  SUBTILE_CL_TAG cl_int getProfilingInfo(cl_profiling_info name, T* result) const {
    return detail::query_into(result, SUBTILE_CL_CALL(clGetEventProfilingInfo), object_, name);
  }

  /// The same, returned in the type that goes with `kName`.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_profiling_info, kName> getProfilingInfo(
      cl_int* err = nullptr) const {
    return detail::query<detail::cl_profiling_info, kName>(
        err, SUBTILE_CL_CALL(clGetEventProfilingInfo), object_);
  }

  /// Blocks until the command has ended.
  SUBTILE_CL_TAG cl_int wait() const {
    return detail::run(SUBTILE_CL_CALL(clWaitForEvents), 1U, &object_);
  }

  /// Blocks until all the commands have ended.
  SUBTILE_CL_TAG static cl_int waitForEvents(const VECTOR_CLASS<Event>& events) {
    return detail::run(SUBTILE_CL_CALL(clWaitForEvents), detail::count_of(&events),
                       detail::handles_of(&events));
  }

#ifdef CL_VERSION_1_1
  /// Has the driver call `callback`, on any thread, once the command reaches `status`.
  SUBTILE_CL_TAG cl_int setCallback(cl_int status,
                                    void(CL_CALLBACK* callback)(cl_event, cl_int, void*),
                                    void* data = nullptr) const {
    return detail::run(SUBTILE_CL_CALL(clSetEventCallback), object_, status, callback, data);
  }
#endif
};

#ifdef CL_VERSION_1_1
/// An event that the host ends.
class UserEvent : public Event {
 public:
  SUBTILE_CL_CONSTRUCTORS(UserEvent, Event)

  /// It starts as CL_SUBMITTED.
  SUBTILE_CL_TAG UserEvent(const Context& context, cl_int* err = nullptr)
      : Event(detail::create(SUBTILE_CL_CALL(clCreateUserEvent), err, context())) {}

  /// Ends the event with CL_COMPLETE or a negative code.
  SUBTILE_CL_TAG cl_int setStatus(cl_int status) const {
    return detail::run(SUBTILE_CL_CALL(clSetUserEventStatus), object_, status);
  }
};
#endif

inline namespace SUBTILE_CL_ERRORS {

/// Another name of `Event::waitForEvents`.
inline cl_int WaitForEvents(const VECTOR_CLASS<Event>& events) {
  return Event::waitForEvents(events);
}

}  // namespace SUBTILE_CL_ERRORS

SUBTILE_CL_END_NAMESPACE
