#pragma once

#include <utility>

#include "subtile/cl/detail/handles.hpp"
#include "subtile/cl/detail/status.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// Holds one reference to a handle, or null. Copies retain, moves leave null behind, and a raw
/// handle is adopted without retaining.
template <typename Handle>
class Owner : private Counting<Handle> {
 public:
  using cl_type = Handle;

  Owner() noexcept : object_(nullptr) {}
  explicit Owner(Handle handle) : Counting<Handle>(handle), object_(handle) {}
  Owner(const Owner& other) : Counting<Handle>(other), object_(other.object_) {
    const Outcome outcome = take_reference();
    report(outcome.status, outcome.call);
  }
  Owner(Owner&& other) noexcept : Owner() { swap(other); }
  ~Owner() { release(); }

  Owner& operator=(const Owner& other) {
    if (this != &other) Owner(other).swap(*this);
    return *this;
  }
  Owner& operator=(Owner&& other) noexcept {
    Owner(std::move(other)).swap(*this);
    return *this;
  }

  /// The handle. Assigning to it neither retains the new one nor releases the old.
  Handle& operator()() noexcept { return object_; }
  Handle operator()() const noexcept { return object_; }

  /// Makes `*owner` hold a new reference to `handle`. A failure leaves it alone.
  friend Outcome share(Handle handle, Owner* owner) {
    Owner shared(handle);
    const Outcome outcome = shared.take_reference();
    if (outcome.status == CL_SUCCESS) shared.swap(*owner);
    return outcome;
  }

 protected:
  void adopt(Handle handle) { Owner(handle).swap(*this); }

  cl_int retain() const {
    return this->is_counted(object_) ? Counter<Handle>::retain(object_).status : CL_SUCCESS;
  }
  cl_int release() const {
    return this->is_counted(object_) ? Counter<Handle>::release(object_).status : CL_SUCCESS;
  }

  Handle object_;

 private:
  // A reference that was refused must not be released later.
  Outcome take_reference() {
    if (!this->is_counted(object_)) return {CL_SUCCESS, ""};
    const Outcome outcome = Counter<Handle>::retain(object_);
    if (outcome.status != CL_SUCCESS) object_ = nullptr;
    return outcome;
  }

  void swap(Owner& other) noexcept {
    std::swap<Counting<Handle>>(*this, other);
    std::swap(object_, other.object_);
  }
};

}  // namespace detail

inline namespace SUBTILE_CL_ERRORS {

/// Wraps a handle that its holder keeps: `retained<Context>(raw)` takes a reference of its own.
template <typename Object>
Object retained(typename Object::cl_type handle, cl_int* err = nullptr) {
  Object object;
  const detail::Outcome outcome = share(handle, &object);
  detail::report(outcome.status, outcome.call, err);
  return object;
}

}  // namespace SUBTILE_CL_ERRORS

SUBTILE_CL_END_NAMESPACE
