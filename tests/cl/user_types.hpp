// What a program supplies under the macros that ask for something. Included before the bindings.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#ifdef __USE_DEV_VECTOR
/// Only the members that the bindings are documented to need.
template <typename T>
class UserVector {
 public:
  UserVector() : elements_() {}
  std::size_t size() const { return elements_.size(); }
  T& operator[](std::size_t index) { return elements_[index]; }
  const T& operator[](std::size_t index) const { return elements_[index]; }
  void push_back(const T& value) { elements_.push_back(value); }
  void clear() { elements_.clear(); }

 private:
  std::vector<T> elements_;
};
#define VECTOR_CLASS UserVector
#endif

#ifdef __USE_DEV_STRING
class UserString {
 public:
  UserString(const char* text = "") : text_(text) {}
  const char* c_str() const { return text_.c_str(); }

 private:
  std::string text_;
};
namespace cl {
typedef UserString STRING_CLASS;
}
#endif

#ifdef __CL_USER_OVERRIDE_ERROR_STRINGS
#define __FINISH_ERR "user: clFinish"
#define __ENQEUE_COPY_BUFFER_ERR "user: clEnqueueCopyBuffer"
#define __ENQUEUE_NATIVE_KERNEL "user: clEnqueueNativeKernel"
#endif
