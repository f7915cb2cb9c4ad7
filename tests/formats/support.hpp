#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include <subtile/error.hpp>
#include <subtile/quantize.hpp>

#include "runtime/tensor.hpp"

namespace subtile::test {

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

template <class T>
Bytes bytes_of(const std::vector<T>& array) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(array.data());
  return {first, first + array.size() * sizeof(T)};
}

/// A tensor whose parts are on odd addresses, and end where their allocations do, so that a
/// sanitizer sees any read beyond them.
inline Tensor tensor_of(Extents shape, const Format& format, const std::vector<Bytes>& parts) {
  std::vector<Region> regions;
  for (const Bytes& part : parts) {
    const auto owner = std::make_shared<Bytes>(1 + part.size());
    std::copy(part.begin(), part.end(), owner->begin() + 1);
    regions.push_back({owner, owner->data(), 1, std::ssize(part)});
  }
  return make_tensor({std::move(shape), format, Device(), std::move(regions)});
}

inline Tensor dense(Extents shape, const Floats& values) {
  return tensor_of(std::move(shape), "f32", {bytes_of(values)});
}

inline std::vector<Bytes> parts_of(const Tensor& tensor) {
  std::vector<Bytes> parts;
  for (const std::span<std::byte> part : packed_matrix(tensor).parts) {
    const auto* first = reinterpret_cast<const std::uint8_t*>(part.data());
    parts.emplace_back(first, first + part.size());
  }
  return parts;
}

/// By the reference decoder.
inline Floats values_of(const Tensor& tensor) {
  const Tensor decoded = dequantize(tensor);
  const auto* first = static_cast<const float*>(decoded.data());
  return {first, first + decoded.size()};
}

/// By the lowering, with the columns back in their places.
Floats lowered_values_of(const Tensor& tensor);

/// Equal to within `tolerance` of each value's size. NaN equals NaN, and 0 equals −0.
testing::AssertionResult are_equal(const Floats& actual, const Floats& expected,
                                   float tolerance = 0);

/// Both the reference decoder and the lowering give exactly these values.
inline testing::AssertionResult has_values(const Tensor& tensor, const Floats& expected) {
  testing::AssertionResult decoded = are_equal(values_of(tensor), expected);
  if (!decoded) return decoded << " (decoded)";
  return are_equal(lowered_values_of(tensor), expected) << " (lowered)";
}

template <class Call>
std::string error_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// The path of an outside sample file, or nothing if it is not there.
inline std::string sample_path(const std::string& name) {
  const char* folder = std::getenv("SUBTILE_TEST_DATA");
  const std::string path = std::string(folder != nullptr ? folder : ".") + "/" + name;
  return access(path.c_str(), R_OK) == 0 ? path : "";
}

/// `formats()` with real values, and every variant of each family.
std::vector<Format> all_formats();

/// Those of them that are quantised and can be written.
inline std::vector<Format> quantizers() {
  std::vector<Format> all = all_formats();
  std::erase_if(all, [](const Format& one) { return !one.is_writable() || !one.is_quantized(); });
  return all;
}

}  // namespace subtile::test
