// Every kernel on every kind of encoding, including those that no format has yet. This is a plain
// program, so that a cross-build needs no test framework for its target.
//
//   cpu_kernels_test [PLAN...]      also fails if a named plan never ran

#include <cstdio>
#include <exception>
#include <set>
#include <string>

#include "base/arithmetic.hpp"
#include "cpu/backend.hpp"
#include "cpu/random_lowering.hpp"

namespace subtile {
namespace {

constexpr int kRows = 35;
constexpr int kBlock = 32;

int failures = 0;
std::set<std::string> plans_run;

void expect(bool is_true, const char* what, const Encoding& encoding,
            const std::string& plan = "") {
  if (is_true) return;
  ++failures;
  std::printf("%s: plan '%s', values %d, bits %d, zero %d, group %d, scales %d, offsets %d\n", what,
              plan.c_str(), static_cast<int>(encoding.values), encoding.bits, encoding.zero,
              encoding.group, static_cast<int>(encoding.scales),
              static_cast<int>(encoding.offsets));
}

/// One matrix, prepared, with its true weights and some rows of x.
class Trial {
 public:
  Trial(const LoweredMatrix& matrix, int m, Real input)
      : matrix_(matrix), m_(m), input_(input), x_(m * matrix.columns) {
    const RandomLowering lowering(matrix);
    prepared_ = cpu::find_backend(0)->prepare(lowering);
    LoweredRow lowered(matrix.encoding, matrix.columns);
    for (int row = 0; row < kRows; ++row) {
      lowering.lower_row(row, lowered);
      for (int column = 0; column < matrix.columns; ++column) {
        weights_.push_back(weight_value(matrix.encoding, lowered, column));
        largest_[row] = std::max(largest_[row], std::abs(weights_.back()));
      }
    }
    make_x();
  }

  void check_dequantize() const {
    std::vector<float> dense(kRows * matrix_.source_columns, NAN);
    prepared_->dequantize(region_of(dense), Real::kF32, {});
    // Without a minimum nothing cancels, so each weight is good to a few roundings of its own size.
    const bool cancels = matrix_.encoding.offsets == Offsets::kMinimums;
    bool is_right = true;
    for (int index = 0; index < std::ssize(weights_); ++index) {
      const int row = index / matrix_.columns;
      const int column = source(index % matrix_.columns);
      if (column < 0) continue;
      const double error = std::abs(dense[row * matrix_.source_columns + column] - weights_[index]);
      is_right &= error <= 3e-7 * (cancels ? largest_[row] : std::abs(weights_[index]));
    }
    expect(is_right, "wrong dequantised weight", matrix_.encoding);
    expect(prepared_->bytes() == cpu::find_backend(0)->prepared_bytes(matrix_), "wrong size",
           matrix_.encoding);
  }

  void check_read_back() const {
    const RandomLowering original(matrix_);
    const std::unique_ptr<Lowering> copy = prepared_->read_back();
    bool is_same = copy->matrix().column_sources == matrix_.column_sources;
    for (int row = 0; row < kRows; ++row) {
      // The padding must be left alone.
      LoweredRow expected(matrix_.encoding, matrix_.columns + kBlock);
      LoweredRow found = expected;
      original.lower_row(row, expected);
      copy->lower_row(row, found);
      is_same &= found.codes == expected.codes && found.scales == expected.scales &&
                 found.offsets == expected.offsets && found.super_scales == expected.super_scales &&
                 found.super_minimums == expected.super_minimums && found.factor == expected.factor;
    }
    expect(is_same, "wrong row read back", matrix_.encoding);
  }

  /// The identity times the weights is their dequantised values, with no rounding of its own.
  void check_transposed() const {
    std::vector<float> identity(kRows * kRows);
    for (int row = 0; row < kRows; ++row) identity[row * kRows + row] = 1;
    std::vector<float> dense(kRows * matrix_.source_columns);
    prepared_->dequantize(region_of(dense), Real::kF32, {});
    Problem problem{.m = kRows, .is_transposed = true};
    for (const std::string& plan : prepared_->plans(problem)) {
      problem.plan = plan;
      std::vector<std::uint8_t> workspace(prepared_->workspace_bytes(problem), 0xFF);
      std::vector<float> y(dense.size(), NAN);
      prepared_->multiply(problem, {.x = region_of(identity),
                                    .y = region_of(y),
                                    .output = Real::kF32,
                                    .workspace = region_of(workspace),
                                    .y_stride = matrix_.source_columns});
      // Levels differ in whether they fuse the addition of a minimum.
      const bool cancels = matrix_.encoding.offsets == Offsets::kMinimums;
      bool is_right = true;
      for (std::size_t index = 0; index < y.size(); ++index) {
        const double bound = cancels ? 3e-7 * largest_[index / matrix_.source_columns] : 0;
        is_right &= std::abs(y[index] - dense[index]) <= bound;
      }
      expect(is_right, "wrong transposed product", matrix_.encoding, plan);
    }
  }

  void check_plans(Activations activations) {
    for (const std::string& plan : prepared_->plans({m_, input_, true, activations})) {
      plans_run.insert(plan);
      const std::vector<float> y = multiply(m_, activations, plan);
      expect(is_close(y, plan), "wrong product", matrix_.encoding, plan);
      const std::vector<float> alone = multiply(1, activations, plan);
      expect(std::equal(alone.begin(), alone.end(), y.begin()), "a row alone differs",
             matrix_.encoding, plan);
    }
  }

 private:
  int source(int column) const {
    return matrix_.column_sources.empty() ? column : matrix_.column_sources[column];
  }

  /// Each block of x is whole numbers that reach 127, times a power of two. So no plan rounds x,
  /// and one tight bound judges them all. The first block of row 0 is all 127, the second all -127.
  void make_x() {
    std::minstd_rand random;
    stored_x_.resize(m_ * matrix_.source_columns * bytes_of(input_));
    for (int row = 0; row < m_; ++row) {
      float scale = 0;
      bool has_largest = false;
      for (int column = 0; column < matrix_.columns; ++column) {
        if (column % kBlock == 0) {
          scale =
              std::ldexp(column / kBlock % 2 == 0 ? 1.0F : -1.0F, -static_cast<int>(random() % 4));
          has_largest = false;
        }
        if (source(column) < 0) continue;
        const bool is_largest = !has_largest || (row == 0 && column < 2 * kBlock);
        has_largest = true;
        const float value = scale * (is_largest ? 127 : static_cast<int>(random() % 255) - 127);
        x_[row * matrix_.columns + column] = value;
        store_x(row * matrix_.source_columns + source(column), value);
      }
    }
  }

  void store_x(std::int64_t index, float value) {
    const auto bits = input_ == Real::kF32   ? std::bit_cast<std::uint32_t>(value)
                      : input_ == Real::kF16 ? half_t(value).bits()
                                             : bfloat16_t(value).bits();
    std::memcpy(&stored_x_[index * bytes_of(input_)], &bits, bytes_of(input_));
  }

  /// The workspace is misaligned and full of NaNs, and it and y have guards behind them.
  std::vector<float> multiply(int m, Activations activations, const std::string& plan) {
    const Problem problem{m, input_, true, activations, plan};
    const std::int64_t bytes = prepared_->workspace_bytes(problem);
    std::vector<std::uint8_t> workspace(1 + bytes + 1, 0xFF);
    std::vector<float> y(m * kRows + 1, NAN);
    prepared_->multiply(problem, {.x = region_of(stored_x_),
                                  .y = region_of(y),
                                  .output = Real::kF32,
                                  .workspace = region_of(workspace).subregion(1, bytes),
                                  .y_stride = kRows});
    expect(std::isnan(y.back()) && workspace.front() == 0xFF && workspace.back() == 0xFF,
           "wrote out of bounds", matrix_.encoding, plan);
    y.pop_back();
    return y;
  }

  bool is_close(const std::vector<float>& y, const std::string& plan) {
    if (sums_.empty()) compute_reference();
    const double tolerance = plan.ends_with("bf16") ? 0x1p-8 : 5e-6;
    for (std::size_t index = 0; index < y.size(); ++index) {
      if (!(std::abs(y[index] - sums_[index]) <= tolerance * magnitudes_[index])) return false;
    }
    return true;
  }

  void compute_reference() {
    for (int index = 0; index < m_ * kRows; ++index) {
      const float* x = &x_[index / kRows * matrix_.columns];
      const double* weights = &weights_[index % kRows * matrix_.columns];
      double sum = 0;
      double magnitude = 0;
      for (int column = 0; column < matrix_.columns; ++column) {
        sum += x[column] * weights[column];
        magnitude += std::abs(x[column] * weights[column]);
      }
      sums_.push_back(sum);
      magnitudes_.push_back(magnitude);
    }
  }

  LoweredMatrix matrix_;
  int m_;
  Real input_;
  std::unique_ptr<Prepared> prepared_;
  /// These two are in the lowered order of columns.
  std::vector<double> weights_;
  std::vector<float> x_;
  std::array<double, kRows> largest_{};
  std::vector<std::byte> stored_x_;
  std::vector<double> sums_, magnitudes_;
};

/// Every width on both steps, with zeros that take each way through `make_decode_params`.
void add_integers(std::vector<Encoding>& all) {
  for (int bits = 1; bits <= 8; ++bits) {
    for (const int group : {16, 32}) {
      for (const int zero : {0, 1 << (bits - 1), (1 << bits) - 1}) {
        all.push_back({.bits = bits, .zero = zero, .group = group, .scales = Scales::kF16});
      }
      all.push_back(
          {.bits = bits, .group = group, .scales = Scales::kF32, .offsets = Offsets::kZeroPoints});
    }
  }
}

/// Tables that suit the unsigned dot product, tables that are too wide for it, and fractions.
void add_tables(std::vector<Encoding>& all) {
  for (int bits = 1; bits <= 4; ++bits) {
    for (const int group : {16, 32}) {
      for (const float reach : {16.0F, 32.0F, 127.0F, 0.75F}) {
        Encoding encoding{
            .values = Values::kTable, .bits = bits, .group = group, .scales = Scales::kBF16};
        for (int code = 0; code < 1 << bits; ++code) {
          const float value = reach * (2.0F * code / ((1 << bits) - 1) - 1);
          encoding.table[code] = reach < 1 ? value : std::round(value);
        }
        all.push_back(encoding);
      }
    }
  }
}

void add_scales(std::vector<Encoding>& all) {
  for (const Scales scales : {Scales::kF16, Scales::kBF16, Scales::kF32, Scales::kE8M0,
                              Scales::kE4M3, Scales::kInt8UnderF16, Scales::kUint4UnderF16}) {
    for (const Offsets offsets : {Offsets::kNone, Offsets::kZeroPoints, Offsets::kMinimums}) {
      if (scales == Scales::kUint4UnderF16 && offsets != Offsets::kMinimums) continue;
      for (const bool is_second : {false, true}) {
        all.push_back({.bits = is_second ? 5 : 2,
                       .zero = is_second && offsets != Offsets::kZeroPoints ? 3 : 0,
                       .group = is_second ? 32 : 16,
                       .scales = scales,
                       .offsets = offsets,
                       .has_factors = is_second});
      }
    }
  }
  for (const int group : {48, 64, 96, 128, 256, 272, 512, 4096}) {
    all.push_back(
        {.bits = 4, .group = group, .scales = Scales::kF16, .offsets = Offsets::kMinimums});
  }
}

/// Q2_K to Q6_K, which have a kernel of their own. Each meets every width of matrix.
void add_k_quants(std::vector<Encoding>& all) {
  for (int round = 0; round < 7; ++round) {
    for (int bits = 2; bits <= 6; ++bits) {
      const bool has_minimums = bits != 3 && bits != 6;
      all.push_back({.bits = bits,
                     .zero = has_minimums ? 0 : 1 << (bits - 1),
                     .group = bits == 4 || bits == 5 ? 32 : 16,
                     .scales = bits == 2 ? Scales::kUint4UnderF16 : Scales::kInt8UnderF16,
                     .offsets = has_minimums ? Offsets::kMinimums : Offsets::kNone,
                     .has_factors = round % 2 == 1});
    }
  }
}

void add_codebooks(std::vector<Encoding>& all) {
  using enum Codebook;
  for (const Codebook codebook : {kIq1, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S}) {
    for (const int group : {16, 32}) {
      all.push_back({.values = Values::kCodebook,
                     .codebook = codebook,
                     .group = group,
                     .scales = Scales::kOddUnderF16,
                     .has_factors = true});
    }
  }
}

void add_unscaled(std::vector<Encoding>& all) {
  for (const bool has_factors : {false, true}) {
    all.push_back({.zero = 128, .has_factors = has_factors});
    for (const auto& [values, bits] : {std::pair{Values::kE4M3, 8},
                                       {Values::kE5M2, 8},
                                       {Values::kF16, 16},
                                       {Values::kBF16, 16},
                                       {Values::kF32, 32}}) {
      all.push_back({.values = values, .bits = bits, .has_factors = has_factors});
      all.push_back({.values = values,
                     .bits = bits,
                     .group = 128,
                     .scales = Scales::kF32,
                     .has_factors = has_factors});
    }
  }
}

void check_all() {
  std::vector<Encoding> encodings;
  add_integers(encodings);
  add_tables(encodings);
  add_scales(encodings);
  add_unscaled(encodings);
  add_k_quants(encodings);
  add_codebooks(encodings);
  // The periods share no factor, so that every height of tile meets every kind of encoding.
  constexpr std::array kColumns = {293, 304, 100, 320, 530, 256, 271};
  constexpr std::array kBatches = {2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 35};
  constexpr std::array kInputs = {Real::kF32, Real::kBF16, Real::kF16};
  for (std::size_t index = 0; index < encodings.size(); ++index) {
    const int unit = encodings[index].values == Values::kCodebook ? kCodewordColumns : 1;
    const int columns = round_up(kColumns[index % kColumns.size()], unit);
    const LoweredMatrix matrix{encodings[index], kRows, columns, columns};
    Trial trial(index % 5 == 4 ? with_shuffled_columns(matrix) : matrix,
                kBatches[index % kBatches.size()], kInputs[index % kInputs.size()]);
    trial.check_dequantize();
    trial.check_read_back();
    trial.check_transposed();
    trial.check_plans(Activations::kExact);
    trial.check_plans(Activations::kInt8);
  }
  std::printf("%zu encodings on", encodings.size());
  for (const std::string& plan : plans_run) std::printf(" %s", plan.c_str());
  std::printf(": %d failures\n", failures);
}

}  // namespace
}  // namespace subtile

int main(int argument_count, char** arguments) try {
  subtile::check_all();
  for (int index = 1; index < argument_count; ++index) {
    if (subtile::plans_run.contains(arguments[index])) continue;
    std::printf("plan '%s' never ran\n", arguments[index]);
    return 1;
  }
  return subtile::failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
