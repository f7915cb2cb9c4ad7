#pragma once

#include <utility>
#include <vector>

#include "subtile/cl/command_queue.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// Exchanges an empty wait list's storage with the one that this thread keeps. Lists pass their
/// storage on from launch to launch in this way, so that a launch after an event does not allocate.
inline void swap_with_spare(std::vector<Event>& events) noexcept {
  // A static EnqueueArgs outlives the main thread's spare.
  static thread_local bool spare_is_gone = false;
  struct Spare {
    ~Spare() { spare_is_gone = true; }
    std::vector<Event> events;
  };
  if (spare_is_gone) return;
  static thread_local Spare spare;
  events.swap(spare.events);
}

/// Other vectors manage their own storage.
template <typename Vector>
void swap_with_spare(Vector& /*events*/) noexcept {}

}  // namespace detail

/// Where and how a `make_kernel` function runs: an optional queue (else the default one), an
/// optional event or list to wait for, then (global), (global, local) or (offset, global, local).
class EnqueueArgs {
  using Events = VECTOR_CLASS<Event>;

  // Not `const CommandQueue&`: the 1024 of `EnqueueArgs(1024, 64)` would convert to that.
  struct Queue {
    Queue(const CommandQueue& queue) : value(queue) {}
    const CommandQueue& value;
  };

  struct Dependencies {
    Dependencies() : first(nullptr), count(0) {}
    explicit Dependencies(const Event& event) : first(&event), count(1) {}
    explicit Dependencies(const Events& events)
        : first(detail::array_of(&events)), count(detail::count_of(&events)) {}
    const Event* first;
    cl_uint count;
  };

 public:
  SUBTILE_CL_TAG EnqueueArgs(const NDRange& global)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(), NullRange, global, NullRange) {}
  SUBTILE_CL_TAG EnqueueArgs(const NDRange& global, const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(), NullRange, global, local) {}
  SUBTILE_CL_TAG EnqueueArgs(const NDRange& offset, const NDRange& global, const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(), offset, global, local) {}

  SUBTILE_CL_TAG EnqueueArgs(const Event& event, const NDRange& global)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(event), NullRange, global, NullRange) {
  }
  SUBTILE_CL_TAG EnqueueArgs(const Event& event, const NDRange& global, const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(event), NullRange, global, local) {}
  SUBTILE_CL_TAG EnqueueArgs(const Event& event, const NDRange& offset, const NDRange& global,
                             const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(event), offset, global, local) {}

  SUBTILE_CL_TAG EnqueueArgs(const Events& events, const NDRange& global)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(events), NullRange, global,
                    NullRange) {}
  SUBTILE_CL_TAG EnqueueArgs(const Events& events, const NDRange& global, const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(events), NullRange, global, local) {}
  SUBTILE_CL_TAG EnqueueArgs(const Events& events, const NDRange& offset, const NDRange& global,
                             const NDRange& local)
      : EnqueueArgs(CommandQueue::getDefault(), Dependencies(events), offset, global, local) {}

  EnqueueArgs(Queue queue, const NDRange& global)
      : EnqueueArgs(queue.value, Dependencies(), NullRange, global, NullRange) {}
  EnqueueArgs(Queue queue, const NDRange& global, const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(), NullRange, global, local) {}
  EnqueueArgs(Queue queue, const NDRange& offset, const NDRange& global, const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(), offset, global, local) {}

  EnqueueArgs(Queue queue, const Event& event, const NDRange& global)
      : EnqueueArgs(queue.value, Dependencies(event), NullRange, global, NullRange) {}
  EnqueueArgs(Queue queue, const Event& event, const NDRange& global, const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(event), NullRange, global, local) {}
  EnqueueArgs(Queue queue, const Event& event, const NDRange& offset, const NDRange& global,
              const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(event), offset, global, local) {}

  EnqueueArgs(Queue queue, const Events& events, const NDRange& global)
      : EnqueueArgs(queue.value, Dependencies(events), NullRange, global, NullRange) {}
  EnqueueArgs(Queue queue, const Events& events, const NDRange& global, const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(events), NullRange, global, local) {}
  EnqueueArgs(Queue queue, const Events& events, const NDRange& offset, const NDRange& global,
              const NDRange& local)
      : EnqueueArgs(queue.value, Dependencies(events), offset, global, local) {}

  EnqueueArgs(const EnqueueArgs&) = default;
  EnqueueArgs(EnqueueArgs&&) = default;
  EnqueueArgs& operator=(const EnqueueArgs&) = default;
  EnqueueArgs& operator=(EnqueueArgs&&) = default;

  ~EnqueueArgs() {
    if (detail::count_of(&events_) == 0) return;
    events_.clear();
    detail::swap_with_spare(events_);
  }

  CommandQueue queue_;
  NDRange offset_;
  NDRange global_;
  NDRange local_;
  Events events_;

 private:
  EnqueueArgs(CommandQueue queue, Dependencies dependencies, const NDRange& offset,
              const NDRange& global, const NDRange& local)
      : queue_(std::move(queue)), offset_(offset), global_(global), local_(local) {
    if (dependencies.count != 0) detail::swap_with_spare(events_);
    for (cl_uint i = 0; i < dependencies.count; ++i) events_.push_back(dependencies.first[i]);
  }
};

SUBTILE_CL_END_NAMESPACE
