#include "formats/stored_form.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/arithmetic.hpp"
#include "formats/families.hpp"

namespace subtile {
namespace {

constexpr int kWordBits = Fields::kWordBits;
constexpr int kWordBytes = kWordBits / 8;

std::atomic<std::uint64_t> last_serial_number;

class InOrderLowering final : public Lowering {
 public:
  explicit InOrderLowering(StoredForm form)
      : Lowering(std::move(form.matrix)),
        reader_(form.places),
        factor_(form.places.factor),
        is_scale_a_factor_(form.places.is_scale_a_factor) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const Encoding& encoding = matrix().encoding;
    const std::int64_t groups =
        encoding.scales == Scales::kNone ? 0 : divide_up(matrix().columns, encoding.group);
    const bool has_zero_points = encoding.offsets == Offsets::kZeroPoints;
    target.factor = factor_;
    reader_.read(row, {std::span(target.codes).first(matrix().columns * encoding.code_bytes()),
                       is_scale_a_factor_ ? std::span(&target.factor, 1)
                                          : std::span(target.scales).first(groups),
                       std::span(target.offsets).first(has_zero_points ? groups : 0)});
  }

 private:
  RowReader reader_;
  float factor_;
  bool is_scale_a_factor_;
};

class GatheringLowering final : public Lowering {
 public:
  explicit GatheringLowering(StoredForm form)
      : Lowering(std::move(form.matrix)),
        reader_(form.places),
        columns_(std::move(form.columns)),
        groups_(std::move(form.groups)),
        stored_groups_(std::ranges::max(groups_) + 1) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const bool has_zero_points = matrix().encoding.offsets == Offsets::kZeroPoints;
    // A hole, whose source is −1, reads the zero in front of the codes.
    std::vector<std::uint8_t> codes(1 + matrix().source_columns);
    std::vector<float> scales(stored_groups_);
    std::vector<float> zero_points(has_zero_points ? stored_groups_ : 0);
    reader_.read(row, {std::span(codes).subspan(1), scales, zero_points});

    std::ranges::transform(columns_, target.codes.data(),
                           [first = &codes[1]](std::int32_t source) { return first[source]; });
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      target.scales[group] = scales[groups_[group]];
      if (has_zero_points) target.offsets[group] = zero_points[groups_[group]];
    }
  }

 private:
  RowReader reader_;
  std::vector<std::int32_t> columns_;
  std::vector<std::int32_t> groups_;
  std::int64_t stored_groups_;
};

}  // namespace

std::optional<StoredForm> DescribedCodec::host_form(const PackedMatrix& matrix) const {
  return form(matrix, [](std::span<const std::byte> part) {
    return std::vector(part.begin(), part.end());
  });
}

std::unique_ptr<Lowering> DescribedCodec::lower(const PackedMatrix& matrix) const {
  std::optional<StoredForm> found = host_form(matrix);
  if (!found) return lower_to_f32(*this, matrix);
  if (found->columns.empty()) return std::make_unique<InOrderLowering>(std::move(*found));
  return std::make_unique<GatheringLowering>(std::move(*found));
}

RowReader::RowReader(const StoredPlaces& places)
    : places_(places), serial_number_(++last_serial_number) {}

void RowReader::read(std::int64_t row, const UnpackedRow& target) const {
  read_codes(row, target.codes);
  const StoredScales& scales = places_.scales;
  if (scales.groups_sharing == 1 && scales.nested.codes.empty()) {
    scales.array.read(scales.first_of(row), scales.group_stride, target.scales);
  } else {
    for (std::int64_t group = 0; group < std::ssize(target.scales); ++group)
      target.scales[group] = scales.at(row, group);
  }
  for (std::int64_t group = 0; group < std::ssize(target.zero_points); ++group)
    target.zero_points[group] = places_.zero_points.at(row, group);
}

void RowReader::read_codes(std::int64_t row, std::span<std::uint8_t> codes) const {
  constexpr int kRowsAtOnce = 16;
  const Fields& fields = places_.codes;
  const int bits = fields.bits;
  const std::uint32_t mask = fields.mask();
  const std::size_t in_word = kWordBits / bits;
  if (fields.is_transposed) {
    const std::int64_t bit = fields.bit_in_line(row);
    const int shift = static_cast<int>(bit % kWordBits);
    std::ranges::transform(word_column(bit / kWordBits, fields.line_bits / kWordBits,
                                       divide_up(kRowsAtOnce * bits, kWordBits)),
                           codes.data(), [=](std::uint32_t word) { return word >> shift & mask; });
  } else if (fields.word_stride != 1) {
    unpack_fields(std::as_bytes(word_column(row, fields.word_stride, kRowsAtOnce)), 0, bits, codes);
  } else if (fields.is_padded) {
    for (std::size_t first = 0, index = row * fields.line_bits / kWordBits; first < codes.size();
         first += in_word) {
      auto word = load_at<std::uint32_t>(fields.bytes, index++);
      for (std::uint8_t& code : codes.subspan(first, std::min(in_word, codes.size() - first))) {
        code = word & mask;
        word >>= bits;
      }
    }
  } else {
    unpack_fields(fields.bytes, row * fields.line_bits, bits, codes);
  }
  if (fields.order == Fields::Order::kSwappedPairs) {
    const std::span<std::byte> pairs = std::as_writable_bytes(codes);
    for (std::size_t i = 0; i < codes.size() / 2; ++i)
      store_at(pairs, i, __builtin_bswap16(load_at<std::uint16_t>(pairs, i)));
  }
  if (const auto flip = static_cast<std::uint8_t>(fields.flip); flip != 0) {
    for (std::uint8_t& code : codes) code ^= flip;
  }
}

// A row of W is a column of the stored words, with each word on a cache line of its own. Rows are
// asked for in runs, so each thread transposes some neighbouring columns at once and keeps them.
std::span<const std::uint32_t> RowReader::word_column(std::int64_t index, std::int64_t width,
                                                      int neighbours) const {
  thread_local struct {
    std::uint64_t serial_number = 0;
    std::int64_t first = 0;
    std::vector<std::uint32_t> words;
  } cache;
  const std::span<const std::byte> stored = places_.codes.bytes;
  const std::int64_t height = std::ssize(stored) / kWordBytes / width;
  // An odd number of cache lines apart, so that the columns do not evict each other.
  const std::int64_t pitch = round_up(height, 32) + 16;
  const std::int64_t first = index / neighbours * neighbours;
  if (cache.serial_number != serial_number_ || cache.first != first) {
    const std::int64_t count = std::min<std::int64_t>(neighbours, width - first);
    cache.words.resize(count * pitch);
    std::uint32_t* const words = cache.words.data();
    for (std::int64_t line = 0; line < height; ++line) {
      // The hardware does not follow a stride of more than a page.
      __builtin_prefetch(&stored[(std::min(line + 16, height - 1) * width + first) * kWordBytes]);
      for (std::int64_t i = 0; i < count; ++i) {
        words[i * pitch + line] = load_at<std::uint32_t>(stored, line * width + first + i);
      }
    }
    cache.serial_number = serial_number_;
    cache.first = first;
  }
  return std::span(cache.words).subspan((index - first) * pitch, height);
}

}  // namespace subtile
