// Origins, regions, work ranges and local memory sizes.
#pragma once

#include <cstddef>
#include <type_traits>

#include "subtile/cl/detail/status.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// `kCount` sizes, x first, zero unless given: an origin or a region.
template <int kCount>
class size_t {
 public:
  size_t() noexcept : values_() {}

  /// All the sizes at once, from integers of any type: `size_t<3>{x, y, z}`.
  template <
      typename First, typename... Rest,
      typename = typename std::enable_if<static_cast<int>(sizeof...(Rest)) + 1 == kCount &&
                                         std::is_convertible<First, std::size_t>::value>::type>
  size_t(First first, Rest... rest) noexcept
      : values_{static_cast<std::size_t>(first), static_cast<std::size_t>(rest)...},
        pushed_(kCount) {}

  // Templates, so that no index type ties with the built-in [] of the converted pointer.
  template <typename Index>
  std::size_t& operator[](Index index) noexcept {
    return values_[index];
  }
  template <typename Index>
  const std::size_t& operator[](Index index) const noexcept {
    return values_[index];
  }

  operator std::size_t*() noexcept { return values_; }
  operator const std::size_t*() const noexcept { return values_; }

  /// Sets the next size, from index 0 on. One too many is CL_MEM_OBJECT_ALLOCATION_FAILURE.
  SUBTILE_CL_TAG cl_int push_back(std::size_t value) {
    if (pushed_ == kCount) return detail::report(CL_MEM_OBJECT_ALLOCATION_FAILURE, "cl::size_t");
    values_[pushed_++] = value;
    return CL_SUCCESS;
  }

 private:
  std::size_t values_[static_cast<std::size_t>(kCount)];
  int pushed_ = 0;
};

/// The offset, global size or local size of a launch, in zero to three dimensions.
class NDRange {
 public:
  constexpr NDRange() : sizes_{0, 0, 0}, dimensions_(0) {}
  constexpr NDRange(std::size_t x) : sizes_{x, 0, 0}, dimensions_(1) {}
  constexpr NDRange(std::size_t x, std::size_t y) : sizes_{x, y, 0}, dimensions_(2) {}
  constexpr NDRange(std::size_t x, std::size_t y, std::size_t z)
      : sizes_{x, y, z}, dimensions_(3) {}

  /// How many sizes were given.
  constexpr std::size_t dimensions() const { return dimensions_; }
  constexpr operator const std::size_t*() const { return sizes_; }

 private:
  std::size_t sizes_[3];
  std::size_t dimensions_;
};

/// No offset, or a local size of the driver's choice.
constexpr NDRange NullRange;

/// The argument for a kernel's `__local` pointer: a size in bytes.
struct LocalSpaceArg {
  std::size_t size_;
};

/// So many bytes for each work-group.
inline LocalSpaceArg Local(std::size_t bytes) { return {bytes}; }

/// The OpenCL 1.1 name of `Local`.
inline LocalSpaceArg __local(std::size_t bytes) { return {bytes}; }

namespace detail {

inline const std::size_t* sizes_of(const size_t<3>& sizes) { return sizes; }

inline const std::size_t* sizes_of(const NDRange& range) {
  return range.dimensions() != 0 ? static_cast<const std::size_t*>(range) : nullptr;
}

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
