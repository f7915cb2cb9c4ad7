// What VECTOR_CLASS means under __NO_STD_VECTOR.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <new>
#include <utility>

#include "subtile/cl/detail/status.hpp"

#ifndef __MAX_DEFAULT_VECTOR_SIZE
#define __MAX_DEFAULT_VECTOR_SIZE 10
#endif

SUBTILE_CL_BEGIN_NAMESPACE

/// A vector that holds up to `kCapacity` elements in itself. Members mean what std::vector's do.
/// Growing past the capacity is CL_MEM_OBJECT_ALLOCATION_FAILURE and changes nothing.
template <typename T, unsigned int kCapacity = __MAX_DEFAULT_VECTOR_SIZE>
class vector {
 public:
  using value_type = T;
  using size_type = unsigned int;
  using iterator = T*;
  using const_iterator = const T*;

  vector() noexcept {}  // Not defaulted, so that `const vector<T> v;` is allowed.
  SUBTILE_CL_TAG explicit vector(std::size_t count, const T& value = T()) : vector() {
    resize(count, value);
  }
  SUBTILE_CL_TAG vector(std::initializer_list<T> values) : vector(values.begin(), values.end()) {}
  template <typename Iterator, typename = decltype(*std::declval<Iterator&>())>
  SUBTILE_CL_TAG vector(Iterator first, Iterator last) : vector() {
    assign(first, last);
  }
  SUBTILE_CL_TAG vector(const vector& other) : vector(other.begin(), other.end()) {}
  ~vector() { clear(); }

  SUBTILE_CL_TAG vector& operator=(const vector& other) {
    if (this != &other) assign(other.begin(), other.end());
    return *this;
  }

  size_type size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  size_type capacity() const noexcept { return kCapacity; }
  size_type max_size() const noexcept { return kCapacity; }

  T* data() noexcept { return reinterpret_cast<T*>(storage_); }
  const T* data() const noexcept { return reinterpret_cast<const T*>(storage_); }
  operator T*() noexcept { return data(); }
  operator const T*() const noexcept { return data(); }

  iterator begin() noexcept { return data(); }
  iterator end() noexcept { return data() + size_; }
  const_iterator begin() const noexcept { return data(); }
  const_iterator end() const noexcept { return data() + size_; }

  // Templates, so that no index type ties with the built-in [] of the converted pointer.
  template <typename Index>
  T& operator[](Index index) noexcept {
    return data()[index];
  }
  template <typename Index>
  const T& operator[](Index index) const noexcept {
    return data()[index];
  }
  T& front() noexcept { return data()[0]; }
  T& back() noexcept { return data()[size_ - 1]; }
  const T& front() const noexcept { return data()[0]; }
  const T& back() const noexcept { return data()[size_ - 1]; }

  SUBTILE_CL_TAG cl_int push_back(const T& value) {
    if (size_ == kCapacity) return overflow();
    ::new (static_cast<void*>(end())) T(value);
    ++size_;
    return CL_SUCCESS;
  }

  /// Fails on an empty vector, with the same code as an overflow.
  SUBTILE_CL_TAG cl_int pop_back() {
    if (empty()) return overflow();
    shrink(size_ - 1);
    return CL_SUCCESS;
  }

  SUBTILE_CL_TAG cl_int resize(std::size_t count, const T& value = T()) {
    if (count > kCapacity) return overflow();
    shrink(count);
    while (size_ < count) push_back(value);
    return CL_SUCCESS;
  }

  template <typename Iterator>
  SUBTILE_CL_TAG cl_int assign(Iterator first, Iterator last) {
    if (static_cast<std::size_t>(std::distance(first, last)) > kCapacity) return overflow();
    clear();
    for (; first != last; ++first) push_back(T(*first));
    return CL_SUCCESS;
  }

  void clear() noexcept { shrink(0); }

  friend bool operator==(const vector& a, const vector& b) {
    return a.size_ == b.size_ && std::equal(a.begin(), a.end(), b.begin());
  }
  friend bool operator!=(const vector& a, const vector& b) { return !(a == b); }

 private:
  SUBTILE_CL_TAG static cl_int overflow() {
    return detail::report(CL_MEM_OBJECT_ALLOCATION_FAILURE, "cl::vector");
  }

  void shrink(std::size_t count) noexcept {
    while (size_ > count) data()[--size_].~T();
  }

  alignas(T) unsigned char storage_[kCapacity * sizeof(T)];
  size_type size_ = 0;
};

SUBTILE_CL_END_NAMESPACE
