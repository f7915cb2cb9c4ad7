#include "ops/synthetic.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/codebook.hpp"
#include "formats/codec.hpp"
#include "ops/dice.hpp"

namespace subtile::testing {
namespace {

// A prime, so that the rows do not repeat in step with any tile.
constexpr std::int64_t kMostDistinctRows = 1009;

std::int64_t source_of(const LoweredMatrix& matrix, std::int64_t column) {
  return matrix.column_sources.empty() ? column : matrix.column_sources[column];
}

class SyntheticLowering final : public Lowering {
 public:
  explicit SyntheticLowering(const Synthetic& data) : Lowering(data.matrix), rows_(data.rows) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const LoweredRow& source = rows_[row % rows_.size()];
    std::ranges::copy(source.codes, target.codes.begin());
    std::ranges::copy(source.scales, target.scales.begin());
    std::ranges::copy(source.offsets, target.offsets.begin());
    std::ranges::copy(source.super_scales, target.super_scales.begin());
    std::ranges::copy(source.super_minimums, target.super_minimums.begin());
    target.factor = source.factor;
  }

 private:
  const std::vector<LoweredRow>& rows_;
};

/// The format of one matrix. It holds the values itself, so its tensor has no bytes.
class SyntheticCodec final : public Codec {
 public:
  explicit SyntheticCodec(const Synthetic& data) : Codec({.name = data.name}), data_(data) {
    for (const LoweredRow& row : data.rows) {
      std::vector<float>& values = values_.emplace_back(data.matrix.source_columns);
      for (std::int64_t column = 0; column < data.matrix.columns; ++column) {
        const std::int64_t source = source_of(data.matrix, column);
        if (source >= 0) values[source] = weight_value(data.matrix.encoding, row, column);
      }
    }
  }

  std::vector<std::int64_t> part_bytes(std::int64_t, std::int64_t) const override { return {0}; }

  void decode_row(const PackedMatrix&, std::int64_t row, std::span<float> values) const override {
    std::ranges::copy(values_[row % values_.size()], values.begin());
  }

  std::unique_ptr<Lowering> lower(const PackedMatrix&) const override {
    return std::make_unique<SyntheticLowering>(data_);
  }

  void randomize(const PackedMatrix&, std::uint64_t) const override { fail("it is read-only"); }
  void encode(const RowBlock&, const PackedMatrix&) const override { fail("it is read-only"); }

 private:
  Synthetic data_;
  std::vector<std::vector<float>> values_;
};

template <class Number>
float round_to(float value) {
  const float largest = Number::max();
  return Number(std::clamp(value, -largest, largest));
}

float round_to(Scales type, float value) {
  switch (type) {
    case Scales::kBF16: return round_to<bfloat16_t>(value);
    case Scales::kF32: return value;
    case Scales::kE8M0: return round_to<float_ue8m0_t>(std::abs(value));
    case Scales::kE4M3: return round_to<float_e4m3_t>(std::abs(value));
    default: return round_to<half_t>(value);
  }
}

/// Fills the rows of one matrix.
class Filler {
 public:
  Filler(const LoweredMatrix& matrix, Fill fill)
      : encoding_(matrix.encoding),
        columns_(matrix.columns),
        fill_(fill),
        dice_(matrix.rows * 7919 + matrix.columns) {}

  LoweredRow next_row() {
    LoweredRow row(encoding_, columns_);
    for (std::int64_t column = 0; column < columns_; ++column) fill_code(row, column);
    if (encoding_.has_two_levels()) {
      fill_two_levels(row);
    } else if (encoding_.scales != Scales::kNone) {
      fill_one_level(row);
    }
    if (encoding_.offsets == Offsets::kZeroPoints) {
      for (float& zero_point : row.offsets) zero_point = dice_.between(0, largest_code());
    }
    if (encoding_.has_factors) row.factor = size(0, {-30, -3, 30});
    return row;
  }

  bool is_huge(std::int64_t column) const {
    if (fill_ != Fill::kMixed) return fill_ == Fill::kHuge;
    return column / (encoding_.has_two_levels() ? kSuperblock : encoding_.group) % 2 == 1;
  }

 private:
  /// Powers of two.
  struct Exponents {
    int tiny, ordinary, huge;
  };

  int largest_code() const { return (1 << encoding_.bits) - 1; }

  float size(std::int64_t column, Exponents exponents) {
    if (fill_ == Fill::kExact) return dice_.between(1, 2);
    const int extreme = is_huge(column) ? exponents.huge : exponents.tiny;
    return std::ldexp(1 + dice_.unit(), fill_ == Fill::kOrdinary ? exponents.ordinary : extreme);
  }

  /// What brings the codes to about 1.
  int code_exponent() const {
    if (encoding_.values == Values::kInteger) return 1 - encoding_.bits;
    if (encoding_.values == Values::kCodebook) return -3;
    return encoding_.values == Values::kTable && std::abs(encoding_.table[0]) > 1 ? -6 : 0;
  }

  template <class Number>
  void store(LoweredRow& row, std::int64_t column, Exponents exponents) {
    const float value =
        fill_ == Fill::kExact ? dice_.between(-7, 7) : dice_.bell() * size(column, exponents);
    const Number number(value);
    std::memcpy(&row.codes[column * sizeof number], &number, sizeof number);
  }

  void fill_codeword(LoweredRow& row, std::int64_t column) {
    if (column % kCodewordColumns != 0) return;
    const CodebookShape shape = shape_of(encoding_.codebook);
    Codeword codeword;
    for (int part = 0; part < kCodewordColumns / shape.point_weights; ++part)
      codeword.points[part] = dice_.between(0, (1 << shape.point_bits) - 1);
    if (shape.has_signs) codeword.signs = dice_.between(0, 255);
    store_codeword(row.codes.data(), column, codeword);
  }

  void fill_code(LoweredRow& row, std::int64_t column) {
    switch (encoding_.values) {
      case Values::kE4M3: return store<float_e4m3_t>(row, column, {-8, 0, 7});
      case Values::kE5M2: return store<float_e5m2_t>(row, column, {-15, 0, 13});
      case Values::kF16: return store<half_t>(row, column, {-22, -4, 13});
      case Values::kBF16: return store<bfloat16_t>(row, column, {-40, -4, 40});
      case Values::kF32: return store<float>(row, column, {-40, -4, 40});
      case Values::kCodebook: return fill_codeword(row, column);
      default: row.codes[column] = dice_.between(0, largest_code());
    }
  }

  /// A minimum near `scale` times some code. An exact one is that, so no weight gains a digit.
  float minimum_for(float scale, int largest) {
    return scale * (dice_.between(0, largest) + (fill_ == Fill::kExact ? 0 : dice_.unit()));
  }

  void fill_one_level(LoweredRow& row) {
    Exponents exponents{-40, code_exponent() - 3, 40};
    if (encoding_.scales == Scales::kF16) exponents = {-23, exponents.ordinary, 14};
    if (encoding_.scales == Scales::kE4M3) exponents = {-9, -6, 7};
    for (std::size_t group = 0; group < row.scales.size(); ++group) {
      const float scale = dice_.sign() * size(group * encoding_.group, exponents);
      row.scales[group] = round_to(encoding_.scales, scale);
      if (encoding_.offsets == Offsets::kMinimums) {
        const float minimum = minimum_for(scale, largest_code() - encoding_.zero);
        row.offsets[group] = round_to(encoding_.scales, minimum);
      }
    }
  }

  void fill_two_levels(LoweredRow& row) {
    const int highest = encoding_.scales == Scales::kUint4UnderF16 ? 15 : 127;
    const int lowest = encoding_.scales == Scales::kUint4UnderF16 ? 0 : -128;
    const bool has_minimums = encoding_.offsets == Offsets::kMinimums;
    const bool is_exact = fill_ == Fill::kExact;
    for (std::size_t block = 0; block < row.super_scales.size(); ++block) {
      const auto next = [&](int ordinary) {
        return round_to<half_t>(dice_.sign() * size(block * kSuperblock, {-23, ordinary, 14}));
      };
      row.super_scales[block] = next(code_exponent() - 7);
      if (has_minimums) row.super_minimums[block] = is_exact ? row.super_scales[block] : next(-7);
    }
    for (std::size_t group = 0; group < row.scales.size(); ++group) {
      if (encoding_.scales == Scales::kOddUnderF16) {
        row.scales[group] = 2 * dice_.between(0, is_exact ? 1 : 15) + 1;
        continue;
      }
      const float scale = is_exact ? dice_.between(std::max(lowest, -2), 2)  //
                                   : dice_.between(lowest, highest);
      row.scales[group] = scale;
      if (!has_minimums) continue;
      row.offsets[group] = is_exact ? minimum_for(scale, std::min(largest_code(), highest / 2))
                                    : dice_.between(lowest, highest);
    }
  }

  Encoding encoding_;
  std::int64_t columns_;
  Fill fill_;
  Dice dice_;
};

/// Every column of x and about a tenth as many holes, shuffled.
std::vector<std::int32_t> shuffle_with_holes(std::int64_t k, std::int64_t columns) {
  std::vector<std::int32_t> sources(columns, -1);
  std::iota(sources.begin(), sources.begin() + k, 0);
  Dice dice(k);
  for (int last = columns - 1; last > 0; --last) {
    std::swap(sources[last], sources[dice.between(0, last)]);
  }
  return sources;
}

}  // namespace

Tensor Synthetic::tensor() const {
  return empty({matrix.rows, matrix.source_columns},
               Format(std::make_shared<const SyntheticCodec>(*this)));
}

Synthetic synthesize(const Corner& corner, std::int64_t n, std::int64_t k, Fill fill) {
  constexpr std::array kFillNames = {"ordinary", "exact", "tiny", "huge", "mixed"};
  Synthetic result{fmt::format("{} ({})", corner.name(), kFillNames[static_cast<int>(fill)]),
                   {corner.encoding, n, k, k}};
  LoweredMatrix& matrix = result.matrix;
  if (corner.is_gathered) {
    matrix.columns = round_up(k + k / 10, kSmallestGroup);
    matrix.column_sources = shuffle_with_holes(k, matrix.columns);
  } else if (matrix.encoding.values == Values::kCodebook && k % kCodewordColumns != 0) {
    matrix.columns = round_up(k, kCodewordColumns);
    matrix.column_sources.assign(matrix.columns, -1);
    std::iota(matrix.column_sources.begin(), matrix.column_sources.begin() + k, 0);
  }
  if (matrix.encoding.group == kOneGroup) {
    matrix.encoding.group = round_up(matrix.columns, kSuperblock);
  }
  if (fill == Fill::kExact && std::abs(matrix.encoding.table[0]) < 1) {
    for (float& entry : matrix.encoding.table) entry = std::trunc(entry * 8) / 8;
  }

  Filler filler(matrix, fill);
  while (std::ssize(result.rows) < std::min(n, kMostDistinctRows)) {
    result.rows.push_back(filler.next_row());
  }
  result.is_huge.resize(k);
  for (std::int64_t column = 0; fill == Fill::kMixed && column < matrix.columns; ++column) {
    const std::int64_t source = source_of(matrix, column);
    if (source >= 0) result.is_huge[source] = filler.is_huge(column);
  }
  return result;
}

}  // namespace subtile::testing
