#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "subtile/cl/context.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

using ProgramCallback = void(CL_CALLBACK*)(cl_program, void*);

/// The build logs of all the program's devices, as far as they can be read.
inline std::string build_log(cl_program program) {
  std::vector<cl_device_id> devices;
  if (!program || cl_detail::query_array(&devices, ::clGetProgramInfo, program,
                                         cl_uint{CL_PROGRAM_DEVICES}) != CL_SUCCESS) {
    return {};
  }
  std::string logs;
  for (cl_device_id device : devices) {
    std::string log;
    cl_detail::query_text(&log, ::clGetProgramBuildInfo, program, device,
                          cl_uint{CL_PROGRAM_BUILD_LOG});
    if (!logs.empty() && !log.empty() && logs.back() != '\n') logs += '\n';
    logs += log;
  }
  return logs;
}

inline namespace SUBTILE_CL_ERRORS {

/// Like `report`, but an exception takes the log along, since unwinding may destroy the program.
inline cl_int report_build(cl_int status, const char* call, cl_program program,
                           cl_int* err = nullptr) {
  store(status, err);
  if (kThrows && status != CL_SUCCESS) fail(status, call, build_log(program).c_str());
  return status;
}

}  // namespace SUBTILE_CL_ERRORS

/// A list of (pointer, size) pairs as the two arrays that the C calls take.
template <typename Byte>
struct PointersAndSizes {
  template <typename Pairs>
  explicit PointersAndSizes(const Pairs& pairs) {
    for (cl_uint i = 0; i < count_of(&pairs); ++i) {
      starts.push_back(static_cast<const Byte*>(array_of(&pairs)[i].first));
      sizes.push_back(array_of(&pairs)[i].second);
    }
  }

  std::vector<const Byte*> starts;
  std::vector<std::size_t> sizes;
};

}  // namespace detail

/// Source code or binaries, and what has been built from them.
class Program : public detail::Wrapper<cl_program> {
  using Callback = detail::ProgramCallback;

 public:
  /// Strings of source with their lengths. A length of zero means "up to the NUL".
  using Sources = VECTOR_CLASS<std::pair<const char*, std::size_t>>;
  /// One binary for each device, with its size.
  using Binaries = VECTOR_CLASS<std::pair<const void*, std::size_t>>;

  SUBTILE_CL_CONSTRUCTORS(Program, Wrapper)

  /// If `build_now` fails without exceptions, the program is kept, so that its log can be read.
  SUBTILE_CL_TAG Program(const Context& context, const STRING_CLASS& source, bool build_now = false,
                         cl_int* err = nullptr) {
    const char* text = source.c_str();
    object_ = detail::create(SUBTILE_CL_CALL(clCreateProgramWithSource), err, context(), 1U, &text,
                             nullptr);
    if (object_ && build_now) build_for({}, "", nullptr, nullptr, err);
  }

  /// In the default context.
  SUBTILE_CL_TAG Program(const STRING_CLASS& source, bool build_now = false,
                         cl_int* err = nullptr) {
    const Context context = Context::getDefault(err);
    if (context()) *this = Program(context, source, build_now, err);
  }

  /// From strings of source, not yet built.
  SUBTILE_CL_TAG Program(const Context& context, const Sources& sources, cl_int* err = nullptr) {
    detail::PointersAndSizes<char> arrays(sources);
    object_ = detail::create(SUBTILE_CL_CALL(clCreateProgramWithSource), err, context(),
                             detail::count_of(&sources), detail::array_of(&arrays.starts),
                             detail::array_of(&arrays.sizes));
  }

  /// `statuses` gets one code for each binary. Lists of unequal length are CL_INVALID_VALUE.
  SUBTILE_CL_TAG Program(const Context& context, const VECTOR_CLASS<Device>& devices,
                         const Binaries& binaries, VECTOR_CLASS<cl_int>* statuses = nullptr,
                         cl_int* err = nullptr) {
    const auto ids = detail::device_ids(devices);
    if (detail::count_of(&ids) != detail::count_of(&binaries)) {
      detail::report(CL_INVALID_VALUE, "clCreateProgramWithBinary", err);
      return;
    }
    if (statuses) {
      statuses->clear();
      for (std::size_t i = 0; i < ids.size(); ++i) statuses->push_back(CL_SUCCESS);
    }
    detail::PointersAndSizes<unsigned char> arrays(binaries);
    object_ = detail::create(SUBTILE_CL_CALL(clCreateProgramWithBinary), err, context(),
                             detail::count_of(&ids), detail::array_of(&ids),
                             detail::array_of(&arrays.sizes), detail::array_of(&arrays.starts),
                             detail::array_of(statuses));
  }

#ifdef CL_VERSION_1_2
  /// From the devices' built-in kernels, whose names are separated by semicolons.
  SUBTILE_CL_TAG Program(const Context& context, const VECTOR_CLASS<Device>& devices,
                         const STRING_CLASS& names, cl_int* err = nullptr) {
    const auto ids = detail::device_ids(devices);
    object_ = detail::create(SUBTILE_CL_CALL(clCreateProgramWithBuiltInKernels), err, context(),
                             detail::count_of(&ids), detail::array_of(&ids), names.c_str());
  }
#endif

  /// Compiles and links for `devices`. With a callback it may return before the build has ended.
  SUBTILE_CL_TAG cl_int build(const VECTOR_CLASS<Device>& devices, const char* options = nullptr,
                              Callback callback = nullptr, void* data = nullptr) const {
    return build_for(detail::device_ids(devices), options, callback, data, nullptr);
  }

  /// The same for all the program's devices.
  SUBTILE_CL_TAG cl_int build(const char* options = nullptr, Callback callback = nullptr,
                              void* data = nullptr) const {
    return build_for({}, options, callback, data, nullptr);
  }

#ifdef CL_VERSION_1_2
  /// Compiles for all the program's devices, ready for `linkProgram`.
  SUBTILE_CL_TAG cl_int compile(const char* options = nullptr, Callback callback = nullptr,
                                void* data = nullptr) const {
    return detail::report_build(
        ::clCompileProgram(object_, 0, nullptr, options, 0, nullptr, nullptr, callback, data),
        "clCompileProgram", object_);
  }
#endif

  /// Replaces the contents of `kernels` with all the program's kernels. Defined in kernel.hpp.
  SUBTILE_CL_TAG inline cl_int createKernels(VECTOR_CLASS<Kernel>* kernels) const;

  /// As for every wrapper. CL_PROGRAM_BINARIES fills arrays that the caller has made.
  template <typename T>
  SUBTILE_CL_TAG cl_int getInfo(cl_program_info name, T* result) const {
    return Wrapper::getInfo(name, result);
  }

  /// As for every wrapper. CL_PROGRAM_BINARIES gives arrays that the caller must `delete[]`, and
  /// null for a device that has no binary.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_program_info, kName> getInfo(cl_int* err = nullptr) const {
    return info(std::integral_constant<cl_int, kName>(), err);
  }

  /// `clGetProgramBuildInfo`, into `*result`.
  template <typename T>
  SUBTILE_CL_TAG cl_int getBuildInfo(const Device& device, cl_program_build_info name,
                                     T* result) const {
    return detail::query_into(result, SUBTILE_CL_CALL(clGetProgramBuildInfo), object_, device(),
                              name);
  }

  /// The same, returned in the type that goes with `kName`.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_program_build_info, kName> getBuildInfo(
      const Device& device, cl_int* err = nullptr) const {
    return detail::query<detail::cl_program_build_info, kName>(
        err, SUBTILE_CL_CALL(clGetProgramBuildInfo), object_, device());
  }

 private:
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_program_info, kName> info(
      std::integral_constant<cl_int, kName> /*name*/, cl_int* err) const {
    return Wrapper::getInfo<kName>(err);
  }

  // An overload, since an explicit specialisation of `getInfo` would lose its tag.
  SUBTILE_CL_TAG VECTOR_CLASS<char*> info(
      std::integral_constant<cl_int, CL_PROGRAM_BINARIES> /*name*/, cl_int* err) const {
    cl_int status = CL_SUCCESS;
    cl_int* const latest = err ? err : &status;
    const VECTOR_CLASS<std::size_t> sizes = getInfo<CL_PROGRAM_BINARY_SIZES>(latest);
    if (*latest != CL_SUCCESS) return VECTOR_CLASS<char*>();

    std::vector<std::unique_ptr<char[]>> owners(detail::count_of(&sizes));
    VECTOR_CLASS<char*> binaries;
    for (std::size_t i = 0; i < owners.size(); ++i) {
      const std::size_t bytes = detail::array_of(&sizes)[i];
      if (bytes != 0) owners[i].reset(new char[bytes]);
      binaries.push_back(owners[i].get());
    }
    status =
        detail::read_info(&binaries, ::clGetProgramInfo, object_, cl_uint{CL_PROGRAM_BINARIES});
    if (detail::report(status, "clGetProgramInfo", err) != CL_SUCCESS) return VECTOR_CLASS<char*>();
    for (auto& owner : owners)
      owner.release();  // NOLINT(bugprone-unused-return-value): in binaries
    return binaries;
  }

  SUBTILE_CL_TAG cl_int build_for(const std::vector<cl_device_id>& ids, const char* options,
                                  Callback callback, void* data, cl_int* err) const {
    const cl_int status = ::clBuildProgram(object_, detail::count_of(&ids), detail::array_of(&ids),
                                           options, callback, data);
    return detail::report_build(status, "clBuildProgram", object_, err);
  }
};

#ifdef CL_VERSION_1_2
namespace detail {

inline namespace SUBTILE_CL_ERRORS {

inline Program link(const cl_program* inputs, cl_uint count, const char* options,
                    ProgramCallback callback, void* data, cl_int* err) {
  Context context;
  cl_int status = CL_INVALID_VALUE;
  if (count != 0) {
    status = read_info(&context, ::clGetProgramInfo, inputs[0], cl_uint{CL_PROGRAM_CONTEXT});
  }
  Program linked;
  if (status == CL_SUCCESS) {
    linked =
        ::clLinkProgram(context(), 0, nullptr, options, count, inputs, callback, data, &status);
  }
  report_build(status, "clLinkProgram", linked(), err);
  return linked;
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail

inline namespace SUBTILE_CL_ERRORS {

/// Links compiled programs. After a failure the result, if the driver gave one, holds the log.
inline Program linkProgram(const VECTOR_CLASS<Program>& inputs, const char* options = nullptr,
                           detail::ProgramCallback callback = nullptr, void* data = nullptr,
                           cl_int* err = nullptr) {
  return detail::link(detail::handles_of(&inputs), detail::count_of(&inputs), options, callback,
                      data, err);
}

/// The same for two.
inline Program linkProgram(const Program& first, const Program& second,
                           const char* options = nullptr,
                           detail::ProgramCallback callback = nullptr, void* data = nullptr,
                           cl_int* err = nullptr) {
  const cl_program inputs[] = {first(), second()};
  return detail::link(inputs, 2, options, callback, data, err);
}

}  // namespace SUBTILE_CL_ERRORS
#endif

SUBTILE_CL_END_NAMESPACE
