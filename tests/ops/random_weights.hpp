#pragma once

// The weights of the seeded random products. Neighbouring seeds share weights, and more of them a
// format, because preparing takes longer than multiplying and on OpenCL a format costs a compile.

#include <cstdint>
#include <string>
#include <vector>

#include <subtile/weights.hpp>

#include "ops/dice.hpp"

namespace subtile::testing {

inline constexpr std::int64_t kSeedsOfWeights = 25;
inline constexpr std::int64_t kSeedsOfFormat = 30 * kSeedsOfWeights;

/// The first seed of each format, or only of the essential corners. After the last they repeat.
std::vector<std::int64_t> first_seed_of_each_format(bool only_essential);

/// From 1 to `most`: each order of magnitude equally often, and half the time at a tile's edge.
std::int64_t draw_extent(Dice& dice, std::int64_t most);

double largest_magnitude(const Tensor& tensor);

/// A matrix or a stack in any format, prepared whole, sliced, joined or grouped.
struct RandomWeights {
  RandomWeights(Device device, std::int64_t seed);

  std::string description;
  /// Whether they are whole numbers or eighths, whose sums with small integers are exact.
  bool is_exact = false;
  /// Whether they also stay as they are in a product that rounds them to int8.
  bool is_exact_as_int8 = false;
  /// Whether a weight is the difference of two terms, which a kernel may sum apart.
  bool has_offsets = false;
  /// The values by the formats' plain decoders, as dense f32 on the CPU.
  Tensor values = empty({}, "f32");
  double largest = 0;
  Weights prepared;
};

}  // namespace subtile::testing
