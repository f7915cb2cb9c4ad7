#pragma once

// What a copy must do to one element, in `long double`, which holds every value of every type.

#include <cstdint>
#include <span>
#include <vector>

#include <subtile/format.hpp>

namespace subtile::testing {

class ReferenceType {
 public:
  explicit ReferenceType(const Format& format);

  const Format& format() const { return format_; }
  int bits() const { return bits_; }

  long double value_of(std::uint64_t code) const;
  std::uint64_t code_of(long double value) const;

  std::uint64_t read(std::span<const std::uint8_t> bytes, std::int64_t first_bit) const;
  void write(std::span<std::uint8_t> bytes, std::int64_t first_bit, std::uint64_t code) const;

 private:
  std::uint64_t nearest_narrow(long double value) const;

  Format format_;
  int bits_;
  /// For a float of up to 16 bits: each code's value, and how many codes from 0 are finite.
  std::vector<float> values_;
  int finite_ = 0;
};

/// Every format of plain elements but the complex one.
const std::vector<ReferenceType>& reference_types();
const ReferenceType& reference_type(const Format& format);

}  // namespace subtile::testing
