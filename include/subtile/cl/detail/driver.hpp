// Questions to the driver, on raw handles. Nothing here depends on a configuration macro, so it
// lies outside the inline namespace and all of a program's files share it.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "subtile/cl/detail/config.hpp"

namespace subtile {
namespace cl_detail {

/// Reads an array from a `clGet...Info` function, whose leading arguments are `subject`.
template <typename T, typename Function, typename... Subject>
cl_int query_array(std::vector<T>* values, Function function, Subject... subject) {
  std::size_t bytes = 0;
  const cl_int status = function(subject..., 0, nullptr, &bytes);
  values->clear();
  if (status != CL_SUCCESS || bytes == 0) return status;
  constexpr std::size_t kElementBytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): handles
  values->resize((bytes + kElementBytes - 1) / kElementBytes);
  return function(subject..., bytes, static_cast<void*>(values->data()), nullptr);
}

/// Reads a string, up to its NUL if the driver wrote one. A failure leaves `text` alone.
template <typename Function, typename... Subject>
cl_int query_text(std::string* text, Function function, Subject... subject) {
  std::vector<char> characters;
  const cl_int status = query_array(&characters, function, subject...);
  characters.push_back('\0');
  if (status == CL_SUCCESS) text->assign(characters.data());
  return status;
}

inline cl_int first_device(cl_context context, cl_device_id* device) {
  std::vector<cl_device_id> devices;
  const cl_int status =
      query_array(&devices, ::clGetContextInfo, context, cl_uint{CL_CONTEXT_DEVICES});
  if (status != CL_SUCCESS) return status;
  if (devices.empty()) return CL_DEVICE_NOT_FOUND;
  *device = devices.front();
  return CL_SUCCESS;
}

// These two give null for a bad handle.

inline cl_platform_id platform_of(cl_device_id device) {
  cl_platform_id platform = nullptr;
  const cl_int status = ::clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id),
                                          static_cast<void*>(&platform), nullptr);
  return status == CL_SUCCESS ? platform : nullptr;
}

inline cl_platform_id platform_of(cl_context context) {
  cl_device_id device = nullptr;
  return first_device(context, &device) == CL_SUCCESS ? platform_of(device) : nullptr;
}

/// Whether the entry points of OpenCL 1.2 are missing from the platform's driver. A loader jumps
/// to them unchecked.
inline bool predates_1_2(cl_platform_id platform) {
  std::string version;
  if (platform) query_text(&version, ::clGetPlatformInfo, platform, cl_uint{CL_PLATFORM_VERSION});
  const char* const text = version.c_str();
  return std::strstr(text, "OpenCL 1.0") == text || std::strstr(text, "OpenCL 1.1") == text;
}

/// The status of a step that makes several calls, with the name of the last one.
struct Outcome {
  cl_int status;
  const char* call;
};

/// Finds the first platform with a device of `type`, passing over empty and broken ones.
inline Outcome find_platform(cl_device_type type, cl_platform_id* found) {
  cl_uint count = 0;
  cl_int status = ::clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(status == CL_SUCCESS ? count : 0);
  if (!platforms.empty()) status = ::clGetPlatformIDs(count, platforms.data(), nullptr);
  if (status != CL_SUCCESS) return {status, "clGetPlatformIDs"};

  Outcome failure = {CL_DEVICE_NOT_FOUND, "clCreateContextFromType"};
  for (cl_platform_id platform : platforms) {
    cl_uint devices = 0;
    status = ::clGetDeviceIDs(platform, type, 0, nullptr, &devices);
    if (status == CL_SUCCESS && devices != 0) {
      *found = platform;
      return {CL_SUCCESS, "clGetDeviceIDs"};
    }
    if (status != CL_SUCCESS && status != CL_DEVICE_NOT_FOUND) failure = {status, "clGetDeviceIDs"};
  }
  return failure;
}

using ContextCallback = void(CL_CALLBACK*)(const char*, const void*, std::size_t, void*);

/// Makes a context by device type. Without properties it takes the first platform that can serve.
inline Outcome create_context(cl_device_type type, const cl_context_properties* properties,
                              ContextCallback callback, void* data, cl_context* context) {
  cl_context_properties chosen[] = {CL_CONTEXT_PLATFORM, 0, 0};
  if (!properties) {
    cl_platform_id platform = nullptr;
    const Outcome search = find_platform(type, &platform);
    if (search.status != CL_SUCCESS) return search;
    chosen[1] = reinterpret_cast<cl_context_properties>(platform);
    properties = chosen;
  }
  cl_int status = CL_SUCCESS;
  cl_context made = ::clCreateContextFromType(properties, type, callback, data, &status);
  if (status == CL_SUCCESS) *context = made;
  return {status, "clCreateContextFromType"};
}

}  // namespace cl_detail
}  // namespace subtile
