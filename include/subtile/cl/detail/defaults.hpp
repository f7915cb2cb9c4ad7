#pragma once

#include <atomic>
#include <mutex>

#include "subtile/cl/detail/driver.hpp"

SUBTILE_CL_PUSH_WARNINGS
namespace subtile {
namespace cl_detail {

/// The process's default context, device and queue, each made when first asked for. A failure is
/// not remembered. They are never released, since the driver may be gone by the time that static
/// objects are destroyed.
class Defaults {
 public:
  static Defaults& instance() {
    static Defaults* const defaults = new Defaults;
    return *defaults;
  }

  Outcome get(cl_context* context) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const Outcome outcome = make_context();
    *context = context_;
    return outcome;
  }

  Outcome get(cl_device_id* device) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const Outcome outcome = make_device();
    *device = device_;
    return outcome;
  }

  Outcome get(cl_command_queue* queue) {
    // Launches come this way, so a queue that exists is found without the lock.
    *queue = queue_.load(std::memory_order_acquire);
    if (*queue) return {CL_SUCCESS, ""};
    const std::lock_guard<std::mutex> lock(mutex_);
    const Outcome outcome = make_queue();
    *queue = queue_;
    return outcome;
  }

 private:
  Outcome make_context() {
    if (context_) return {CL_SUCCESS, ""};
    return create_context(CL_DEVICE_TYPE_DEFAULT, nullptr, nullptr, nullptr, &context_);
  }

  Outcome make_device() {
    const Outcome outcome = make_context();
    if (device_ || outcome.status != CL_SUCCESS) return outcome;
    return {first_device(context_, &device_), "clGetContextInfo"};
  }

  Outcome make_queue() {
    const Outcome outcome = make_device();
    if (queue_ || outcome.status != CL_SUCCESS) return outcome;
    cl_int status = CL_SUCCESS;
    cl_command_queue made = ::clCreateCommandQueue(context_, device_, 0, &status);
    if (status == CL_SUCCESS) queue_.store(made, std::memory_order_release);
    return {status, "clCreateCommandQueue"};
  }

  std::mutex mutex_;
  cl_context context_ = nullptr;
  cl_device_id device_ = nullptr;
  std::atomic<cl_command_queue> queue_{nullptr};
};

}  // namespace cl_detail
}  // namespace subtile
SUBTILE_CL_POP_WARNINGS
