#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace subtile {

/// SplitMix64. The standard library's distributions differ between vendors, and are slower.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }

  float uniform(float low, float high) {
    return low + (high - low) * (static_cast<float>(static_cast<int>(bits() >> 40)) * 0x1p-24F);
  }

  /// The largest weight of a random group: near 1, like the values of a random dense tensor.
  float peak() { return uniform(0.5F, 1.5F); }
  float signed_peak() { return bits() % 2 == 0 ? peak() : -peak(); }

  void fill(std::span<std::byte> bytes) {
    std::size_t start = 0;
    for (; start + sizeof state_ <= bytes.size(); start += sizeof state_) {
      const std::uint64_t word = bits();
      std::memcpy(&bytes[start], &word, sizeof word);
    }
    for (; start < bytes.size(); ++start) bytes[start] = static_cast<std::byte>(bits());
  }

 private:
  std::uint64_t state_;
};

}  // namespace subtile
