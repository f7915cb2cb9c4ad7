#include "ops/random_product.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

#include <fmt/core.h>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/inputs.hpp"
#include "ops/plain_product.hpp"
#include "ops/random_weights.hpp"
#include "runtime/backend.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

constexpr std::int64_t kMostTerms = 4 << 20;
constexpr std::int64_t kArenaBytes = 128 << 20;
constexpr std::int64_t kGuardBytes = 256;
constexpr std::byte kNan{0xff};  // Repeated, in each of the three types.

/// All the arrays of one product, between NaNs in one block of the device's memory, so that they
/// take one transfer each way.
class Arena {
 public:
  explicit Arena(Device device)
      : device_(device), backend_(backend_of(device)), memory_(backend_.allocate(kArenaBytes)) {}

  void clear() { image_.assign(kGuardBytes, kNan); }

  /// A tensor of NaNs, which one time in four has only the alignment of its elements.
  Tensor add(const Extents& shape, const Format& format, Dice& dice) {
    const int shift = dice.one_in(4) ? dice.between(1, 15) * bits_of(format) / 8 : 0;
    const std::int64_t start = round_up(std::ssize(image_), kGuardBytes) + shift;
    const std::int64_t bytes = part_bytes(shape, format).front();
    if (start + bytes + kGuardBytes > kArenaBytes) fail("the test has no room for {} bytes", bytes);
    image_.resize(start + bytes + kGuardBytes, kNan);
    return make_tensor({shape, format, device_, {memory_.subregion(start, bytes)}});
  }

  /// The host's copy of such a tensor, or of a view of it, until the next is added.
  Tensor mirror(const Tensor& tensor) {
    const Placement place = placement_of(tensor);
    return view(&image_[start_of(place.storage)], {place.storage_size}, tensor.format())
        .strided(tensor.shape(), place.strides, place.offset);
  }

  void upload() { backend_.upload(used(), image_.data(), {}); }

  /// Throws if a byte outside the two tensors has changed.
  void download(const Tensor& y, const Tensor& workspace) {
    before_ = image_;
    backend_.download(image_.data(), used(), {});
    for (const Tensor& written : {y, workspace}) {
      const std::int64_t start = start_of(written.state().parts.front());
      std::memcpy(&before_[start], &image_[start], written.bytes());
    }
    if (std::memcmp(before_.data(), image_.data(), image_.size()) == 0) return;
    const std::int64_t changed = std::ranges::mismatch(image_, before_).in1 - image_.begin();
    fail("wrote outside y and the workspace, {} bytes from y's start",
         changed - start_of(y.state().parts.front()));
  }

 private:
  Region used() const { return memory_.subregion(0, std::ssize(image_)); }
  std::int64_t start_of(const Region& region) const { return region.offset - memory_.offset; }

  Device device_;
  Backend& backend_;
  Region memory_;
  std::vector<std::byte> image_;
  std::vector<std::byte> before_;
};

class Product {
 public:
  Product(const RandomWeights& weights, Arena& arena, std::int64_t seed)
      : weights_(weights), arena_(arena), dice_(Dice::scrambled(seed)) {}

  /// Throws if the result is wrong.
  void run() {
    arena_.clear();
    const Extents& shape = weights_.values.shape();
    const bool is_stack = shape.size() == 3;
    options_.transposed = !is_stack && dice_.one_in(5);
    const std::int64_t n = shape[shape.size() - (options_.transposed ? 1 : 2)];
    const std::int64_t k = shape[shape.size() - (options_.transposed ? 2 : 1)];
    const int repeats = is_stack && dice_.one_in(2) ? dice_.between(1, 4) : 0;
    Extents tokens = draw_tokens(kMostTerms / (n * k * std::max(repeats, 1)));
    draw_options(n);
    const Tensor x = draw_x(tokens, k);
    bound_ = is_lossless_ ? bound_for("f32") : bound_for(x.format(), options_.activations);

    if (repeats > 0) tokens.push_back(repeats);
    if (is_stack) draw_experts(tokens, shape.front());
    if (dice_.one_in(3)) draw_bias(is_stack ? Extents{shape.front(), n} : Extents{n});
    Sums expected = expect(x, n);

    const std::int64_t width = options_.gate == Gate::kNone ? n : n / 2;
    if (is_stack && !tokens.empty() && dice_.one_in(2)) {
      options_.routing_weights = arena_.add(tokens, "f32", dice_);
      expected = combined(expected, width, fill_randomly(*options_.routing_weights), tokens.back());
      tokens.pop_back();
      description_ += " routing_weights";
    }

    tokens.push_back(width);
    const bool fits_f16 = std::ranges::max(expected.sizes) < 60000;
    const bool is_wide = dice_.one_in(2) || (x.format() == Format("f16") && !fits_f16);
    const Tensor y = arena_.add(tokens, is_wide ? Format("f32") : x.format(), dice_);
    if (options_.accumulate) {
      expected = plus(expected, fill_randomly(y));
    } else if (dice_.one_in(3)) {
      const Format format = dice_.one_in(2) ? Format("f32") : x.format();
      options_.residual = dice_.one_in(4) ? y : arena_.add(tokens, format, dice_);
      expected = plus(expected, fill_randomly(*options_.residual));
      description_ += " residual=" + options_.residual->format().name();
    }
    description_ += " y=" + y.format().name();

    const std::vector<std::string> plans = explain(x, weights_.prepared, options_).plans;
    if (!plans.empty() && !dice_.one_in(8)) {
      options_.plan = plans[dice_.between(0, std::ssize(plans) - 1)];
      description_ += fmt::format(" plan={}", options_.plan);
    }
    const Tensor workspace =
        arena_.add({workspace_bytes(x, weights_.prepared, options_)}, "u8", dice_);
    if (!dice_.one_in(8)) options_.workspace = workspace;

    arena_.upload();
    matmul(x, weights_.prepared, y, options_);
    arena_.download(y, workspace);
    compare(values_of(arena_.mirror(y)), expected, y.format());
  }

  const std::string& description() const { return description_; }

 private:
  /// All of x's extents but the last.
  Extents draw_tokens(std::int64_t most) {
    const std::int64_t m = dice_.one_in(4)
                               ? dice_.between(1, 4)
                               : draw_extent(dice_, std::clamp<std::int64_t>(most, 1, 600));
    if (m == 1 && dice_.one_in(2)) return {};
    const std::int64_t batches = std::gcd(m, dice_.between(1, 6));
    return dice_.one_in(4) ? Extents{batches, m / batches} : Extents{m};
  }

  void draw_options(std::int64_t n) {
    if (dice_.one_in(3)) {
      options_.activations = dice_.one_in(3) ? Activations::kFp8 : Activations::kInt8;
    }
    if (!options_.transposed && n % 2 == 0 && dice_.one_in(4)) {
      options_.gate = static_cast<Gate>(dice_.between(1, 3));
    }
    options_.accumulate = dice_.one_in(4);
    options_.batch_invariant = dice_.one_in(8);
    options_.overlap = !dice_.one_in(4);
    is_lossless_ = weights_.is_exact && options_.activations != Activations::kFp8 &&
                   (options_.activations != Activations::kInt8 || weights_.is_exact_as_int8);
    description_ +=
        fmt::format("activations={} gate={}{}{}{}", static_cast<int>(options_.activations),
                    static_cast<int>(options_.gate), options_.transposed ? " transposed" : "",
                    options_.accumulate ? " accumulate" : "",
                    options_.batch_invariant ? " batch_invariant" : "");
  }

  /// Dense two times in three. Otherwise its dimensions lie in any order, with gaps and steps of
  /// either sign, and may repeat one index.
  Tensor draw_x(Extents shape, std::int64_t k) {
    shape.push_back(k);
    const Format format = kInputFormats[dice_.between(0, 2)];
    const bool is_view = dice_.one_in(3);
    Extents stored = shape;
    Extents strides(shape.size());
    std::int64_t offset = 0;
    std::int64_t pitch = 1;
    const int rotation = is_view ? dice_.between(0, 5) : 0;
    for (std::size_t place = shape.size(); place-- > 0;) {
      const std::size_t dimension = (place + rotation) % shape.size();
      if (is_view && dice_.one_in(8)) stored[dimension] = 1;
      const int step = is_view ? dice_.between(1, 2) : 1;
      const bool is_reversed = is_view && dice_.one_in(4);
      strides[dimension] = (is_reversed ? -step : step) * pitch;
      if (is_reversed) offset += (stored[dimension] - 1) * step * pitch;
      pitch = pitch * step * stored[dimension] + (is_view ? dice_.between(0, 3) : 0);
    }
    const Tensor x = is_view ? arena_.add({pitch}, format, dice_).strided(stored, strides, offset)
                             : arena_.add(shape, format, dice_);
    write(x, [&] { return draw_input(); });
    description_ += fmt::format(" x={} {} by {}", format.name(), describe(shape),
                                describe(x.broadcast(shape).strides()));
    return is_view ? x.broadcast(shape) : x;
  }

  /// Beside exact weights, values that int8 activations keep whatever their blocks are.
  float draw_input() {
    if (!is_lossless_) return dice_.bell();
    const float sign = dice_.sign();
    if (options_.activations == Activations::kInt8) return sign * 127;
    return sign * dice_.between(1, 4);
  }

  void draw_experts(const Extents& shape, int count) {
    const int favourite = dice_.between(0, count - 1);
    const bool is_skewed = dice_.one_in(2);
    options_.experts = arena_.add(shape, dice_.one_in(2) ? "i32" : "i64", dice_);
    experts_ = write(*options_.experts, [&] {
      return is_skewed && !dice_.one_in(4) ? favourite : dice_.between(-1, count);
    });
    description_ += " experts=" + describe(shape);
  }

  void draw_bias(const Extents& shape) {
    options_.bias = arena_.add(shape, kInputFormats[dice_.between(0, 2)], dice_);
    bias_ = fill_randomly(*options_.bias);
    description_ += " bias=" + options_.bias->format().name();
  }

  /// With eighths, which every type holds.
  std::vector<float> fill_randomly(const Tensor& tensor) {
    return write(tensor, [&] { return dice_.between(-32, 32) / 8.0F; });
  }

  template <class Draw>
  std::vector<float> write(const Tensor& tensor, Draw next) {
    std::vector<float> values(tensor.size());
    std::ranges::generate(values, next);
    copy(arena_.mirror(tensor), view(values.data(), tensor.shape(), "f32"));
    return values;
  }

  Sums expect(const Tensor& x, std::int64_t n) {
    const Tensor input = arena_.mirror(x);
    const Tensor& values = weights_.values;
    // A small term's error can come from a large neighbour: through a scale that they share when
    // quantised, or an offset that is summed apart. Only in a short row does that add much.
    const bool errors_spread = weights_.has_offsets || options_.activations != Activations::kExact;
    const Sums sums =
        plain_product(input, options_.transposed ? values.permute({1, 0}) : values, bias_, experts_,
                      errors_spread ? largest_magnitude(input) * weights_.largest : 0);
    return options_.gate == Gate::kNone ? sums : gated(sums, n, options_.gate, bound_);
  }

  void compare(const std::vector<float>& y, const Sums& expected, const Format& output) const {
    const double rounding = output == Format("f16")    ? 0x1p-11
                            : output == Format("bf16") ? 0x1p-8
                                                       : 0;
    const double underflow = output == Format("f16") ? 0x1p-25 : 0x1p-126;
    for (std::size_t index = 0; index < y.size(); ++index) {
      const double right = expected.values[index];
      const double error = std::abs(y[index] - right);
      const double last_rounding = is_lossless_ ? rounding * std::abs(right) : 0;
      if (error <= bound_ * expected.sizes[index] + last_rounding + underflow) continue;
      fail("y[{}] = {}, not {}: off by {:.1e} of its terms, and the bound is {}", index, y[index],
           right, error / expected.sizes[index], bound_);
    }
  }

  const RandomWeights& weights_;
  Arena& arena_;
  Dice dice_;
  MatmulOptions options_;
  /// Whether no term is rounded, so that every type of x must meet the bound of f32.
  bool is_lossless_ = false;
  double bound_ = 0;
  std::vector<float> bias_;
  std::vector<float> experts_;
  std::string description_;
};

/// For seeds that share their weights. Sets the line of each that fails.
void run_products(Device device, Arena& arena, std::span<const std::int64_t> seeds,
                  std::string* lines) {
  try {
    const RandomWeights weights(device, seeds.front());
    for (std::size_t index = 0; index < seeds.size(); ++index) {
      Product product(weights, arena, seeds[index]);
      try {
        product.run();
      } catch (const Error& error) {
        lines[index] = fmt::format("seed {}: {}, {}: {}", seeds[index], weights.description,
                                   product.description(), error.what());
      }
    }
  } catch (const Error& error) {
    *lines = fmt::format("seed {}: preparing: {}", seeds.front(), error.what());
  }
}

}  // namespace

std::vector<std::string> find_wrong_products(Device device, const std::vector<std::int64_t>& seeds,
                                             int threads) {
  std::vector<std::size_t> starts;
  for (std::size_t index = 0; index < seeds.size(); ++index) {
    if (index == 0 || seeds[index] / kSeedsOfWeights != seeds[index - 1] / kSeedsOfWeights) {
      starts.push_back(index);
    }
  }
  starts.push_back(seeds.size());

  std::vector<std::string> lines(seeds.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::thread> callers(threads);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      Arena arena(device);
      for (std::size_t run = next++; run + 1 < starts.size(); run = next++) {
        run_products(device, arena, {&seeds[starts[run]], starts[run + 1] - starts[run]},
                     &lines[starts[run]]);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::erase(lines, "");
  return lines;
}

}  // namespace subtile::testing
