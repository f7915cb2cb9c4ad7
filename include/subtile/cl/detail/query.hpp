// Turns the answers of the `clGet...Info` functions, and lists of handles, into C++ values.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "subtile/cl/detail/owner.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// The C form of a value: a wrapper's handle, or else the value itself.
template <typename T, typename = void>
struct Unwrap : std::false_type {
  using Raw = T;
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used while the argument lives
  static const Raw& raw(const T& value) { return value; }
  static cl_int wrap(const Raw& from, T* to) {
    *to = from;
    return CL_SUCCESS;
  }
};

template <typename T>
struct Unwrap<T,
              typename std::enable_if<std::is_base_of<Owner<typename T::cl_type>, T>::value>::type>
    : std::true_type {
  using Raw = typename T::cl_type;
  static Raw raw(const Owner<Raw>& value) { return value(); }
  static cl_int wrap(Raw from, T* to) { return share(from, to).status; }
};

// Each `read_info` takes a C function and the arguments that come before the result's size.

template <typename T, typename Function, typename... Subject>
typename std::enable_if<!Unwrap<T>::value, cl_int>::type read_info(T* value, Function function,
                                                                   Subject... subject) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some results are handles
  return function(subject..., sizeof(T), static_cast<void*>(value), nullptr);
}

template <typename T, typename Function, typename... Subject>
typename std::enable_if<Unwrap<T>::value, cl_int>::type read_info(T* object, Function function,
                                                                  Subject... subject) {
  typename T::cl_type handle = nullptr;
  const cl_int status = read_info(&handle, function, subject...);
  return status == CL_SUCCESS ? Unwrap<T>::wrap(handle, object) : status;
}

template <int kCount, typename Function, typename... Subject>
cl_int read_info(size_t<kCount>* sizes, Function function, Subject... subject) {
  return function(subject..., kCount * sizeof(std::size_t), &(*sizes)[0], nullptr);
}

template <typename Function, typename... Subject>
cl_int read_info(std::string* text, Function function, Subject... subject) {
  return cl_detail::query_text(text, function, subject...);
}

// Unless STRING_CLASS is std::string.
template <typename Function, typename... Subject, typename String = STRING_CLASS>
typename std::enable_if<!std::is_same<String, std::string>::value, cl_int>::type read_info(
    STRING_CLASS* text, Function function, Subject... subject) {
  std::string whole;
  const cl_int status = cl_detail::query_text(&whole, function, subject...);
  if (status == CL_SUCCESS) *text = String(whole.c_str());
  return status;
}

template <typename T, typename Function, typename... Subject>
cl_int read_info(VECTOR_CLASS<T>* values, Function function, Subject... subject) {
  std::vector<typename Unwrap<T>::Raw> raw;
  cl_int status = cl_detail::query_array(&raw, function, subject...);
  if (status == CL_SUCCESS) status = room_for(*values, raw.size());
  if (status == CL_SUCCESS) values->clear();
  for (std::size_t i = 0; i < raw.size() && status == CL_SUCCESS; ++i) {
    T value = T();
    status = Unwrap<T>::wrap(raw[i], &value);
    if (status == CL_SUCCESS) values->push_back(value);
  }
  return status;
}

/// CL_PROGRAM_BINARIES, where the driver fills arrays that the caller has made.
template <typename Byte, typename Function, typename... Subject>
typename std::enable_if<std::is_integral<Byte>::value, cl_int>::type read_info(
    VECTOR_CLASS<Byte*>* arrays, Function function, Subject... subject) {
  return function(subject..., count_of(arrays) * sizeof(Byte*),
                  static_cast<void*>(array_of(arrays)), nullptr);
}

inline namespace SUBTILE_CL_ERRORS {

/// The form of a query that takes the result's address.
template <typename T, typename Function, typename... Subject>
cl_int query_into(T* result, Function function, const char* call, Subject... subject) {
  return report(result ? read_info(result, function, subject...) : CL_INVALID_VALUE, call);
}

/// The form of a query that returns its result, which is zero or empty after a failure.
template <typename Family, cl_int kName, typename Function, typename... Subject>
Info<Family, kName> query(cl_int* err, Function function, const char* call, Subject... subject) {
  using Value = Info<Family, kName>;
  Value value = Value();
  if (report(read_info(&value, function, subject..., cl_uint{kName}), call, err) != CL_SUCCESS) {
    value = Value();
  }
  return value;
}

/// Fills `results` from a C function that ends in (capacity, array, count), adopting what it gives.
/// A failure leaves `results` alone.
template <typename T, typename Function, typename... Arguments>
cl_int list(VECTOR_CLASS<T>* results, Function function, const char* call, Arguments... arguments) {
  using Raw = typename Unwrap<T>::Raw;
  if (!results) return report(CL_INVALID_ARG_VALUE, call);
  cl_uint count = 0;
  cl_int status = function(arguments..., 0, nullptr, &count);
  // Asked first, so that nothing is created only to be lost.
  if (status == CL_SUCCESS) status = room_for(*results, count);
  std::vector<Raw> raw(status == CL_SUCCESS ? count : 0);
  if (!raw.empty()) status = function(arguments..., count, raw.data(), nullptr);
  if (status != CL_SUCCESS) return report(status, call);
  results->clear();
  for (const Raw& one : raw) results->push_back(T(one));
  return CL_SUCCESS;
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail
SUBTILE_CL_END_NAMESPACE
