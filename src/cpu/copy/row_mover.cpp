#include "cpu/copy/row_mover.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "formats/bit_stream.hpp"

namespace subtile::cpu {
namespace {

using portable::Element;
using portable::uchar;

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(std::byte* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

std::uint64_t load_code(const std::byte* source, std::int64_t bit, int bits) {
  return portable::load_code(reinterpret_cast<const uchar*>(source), bit, bits, false);
}

/// For bits within one byte of the target. Only this thread changes them, so a xor sets them.
void copy_edge(std::byte* target, std::int64_t target_bit, const std::byte* source,
               std::int64_t source_bit, int count) {
  auto* const byte = reinterpret_cast<uchar*>(target + target_bit / 8);
  const int shift = target_bit % 8;
  const unsigned old = __atomic_load_n(byte, __ATOMIC_RELAXED) >> shift & ((1U << count) - 1);
  __atomic_fetch_xor(byte, (old ^ load_code(source, source_bit, count)) << shift, __ATOMIC_RELAXED);
}

int whole_bytes(int bits) { return divide_up(bits, 8); }

/// Calls `visit` with a number of that type if it is f32, f16 or bf16.
template <class Visit>
void if_real(const Element& type, Visit visit) {
  if (type.kind != portable::kIeee) return;
  if (type.bits == 32) visit(float{});
  if (type.bits == 16)
    type.mantissa_bits == half_t::kMantissaBits ? visit(half_t{}) : visit(bfloat16_t{});
}

}  // namespace

void copy_bits(std::byte* target, std::int64_t target_bit, const std::byte* source,
               std::int64_t source_bit, std::int64_t count) {
  const int head = std::min(-target_bit & 7, count);
  const std::int64_t bytes = (count - head) / 8;
  std::byte* const to = target + (target_bit + head) / 8;
  const std::byte* const from = source + (source_bit + head) / 8;
  if (const int shift = (source_bit + head) % 8; shift == 0) {
    std::memcpy(to, from, bytes);
  } else {
    std::int64_t i = 0;
    for (; i + 8 <= bytes; i += 8) {
      store(to + i, load<std::uint64_t>(from + i) >> shift | load<std::uint64_t>(from + i + 1)
                                                                 << (8 - shift));
    }
    for (; i < bytes; ++i) to[i] = from[i] >> shift | from[i + 1] << (8 - shift);
  }
  const std::int64_t done = head + 8 * bytes;
  if (head > 0) copy_edge(target, target_bit, source, source_bit, head);
  if (done < count) copy_edge(target, target_bit + done, source, source_bit + done, count - done);
}

template <class Code>
void RowMover::look_up(const RowMover& mover, std::byte* target, const std::byte* source,
                       int count) {
  for (int i = 0; i < count; ++i) {
    store<Code>(target + i * sizeof(Code), mover.table_[load<uchar>(source + i)]);
  }
}

// The same bits as `convert_element`, in a form that compilers turn into vectors.
template <class From, class To>
void RowMover::convert_reals(const RowMover& /*mover*/, std::byte* __restrict target,
                             const std::byte* __restrict source, int count) {
  using Code = std::conditional_t<sizeof(To) == 4, std::uint32_t, std::uint16_t>;
  constexpr std::uint32_t kSign = 1U << (8 * sizeof(To) - 1);
  for (int i = 0; i < count; ++i) {
    const auto value = static_cast<float>(load<From>(source + i * sizeof(From)));
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & ~detail::kFloatSign;
    const std::uint32_t code = std::bit_cast<Code>(static_cast<To>(value));
    store<Code>(target + i * sizeof(To), magnitude > detail::kFloatInfinity ? kSign - 1 : code);
  }
}

void RowMover::convert_any(const RowMover& mover, std::byte* target, const std::byte* source,
                           int count) {
  const Element from = mover.job_.from;
  const Element to = mover.job_.to;
  const int from_bits = 8 * whole_bytes(from.bits);
  const int to_bits = 8 * whole_bytes(to.bits);
  for (int i = 0; i < count; ++i) {
    const std::uint64_t code =
        convert_element(from, to, load_code(source, i * from_bits, from_bits));
    portable::store_code(reinterpret_cast<uchar*>(target), i * to_bits, to_bits, false, code);
  }
}

RowMover::Converter RowMover::choose_converter() {
  const Element& from = job_.from;
  if (from.bits <= 8 && job_.walk.count >= 1 << from.bits) {
    for (int code = 0; code < 1 << from.bits; ++code) {
      table_[code] = convert_element(from, job_.to, code);
    }
    constexpr std::array kOfWidth = {look_up<std::uint8_t>, look_up<std::uint16_t>,
                                     look_up<std::uint32_t>, look_up<std::uint64_t>};
    return kOfWidth[std::countr_zero<unsigned>(whole_bytes(job_.to.bits))];
  }
  Converter converter = convert_any;
  if_real(from, [&]<class From>(From) {
    if_real(job_.to, [&]<class To>(To) { converter = convert_reals<From, To>; });
  });
  return converter;
}

RowMover::RowMover(const portable::CopyJob& job, int stored_bits)
    : job_(job), stored_bits_(stored_bits) {
  if (job.converts) converter_ = choose_converter();
  if (!job.is_fill) return;
  const int bits = job.to.bits;
  pattern_.resize(kBlock * bits / 8);
  for (int i = 0; i < 8; ++i) {
    copy_bits(pattern_.data(), i * bits, reinterpret_cast<const std::byte*>(&job.fill_code), 0,
              bits);
  }
  for (std::size_t i = bits; i < pattern_.size(); ++i) pattern_[i] = pattern_[i - bits];
}

void RowMover::move(std::byte* target, std::int64_t target_bit, const std::byte* source,
                    std::int64_t source_bit, std::int64_t count) const {
  const int bits = job_.to.bits;
  if (!job_.is_fill && converter_ == nullptr && stored_bits_ == bits) {
    return copy_bits(target, target_bit, source, source_bit, count * bits);
  }
  std::array<std::uint8_t, kBlock> unpacked;
  std::array<std::byte, kBlock> converted;
  std::array<std::byte, kBlock> packed;
  for (std::int64_t first = 0; first < count; first += kBlock) {
    const int size = std::min<std::int64_t>(kBlock, count - first);
    const std::int64_t to_bit = target_bit + first * bits;
    if (job_.is_fill) {
      copy_bits(target, to_bit, pattern_.data(), 0, size * bits);
      continue;
    }
    const std::int64_t from_bit = source_bit + first * stored_bits_;
    const std::byte* codes = source + from_bit / 8;
    if (stored_bits_ < 8) {
      const std::span stream(codes, divide_up(from_bit % 8 + size * stored_bits_, 8));
      unpack_fields(stream, from_bit % 8, stored_bits_, std::span(unpacked).first(size));
      codes = reinterpret_cast<const std::byte*>(unpacked.data());
    }
    if (bits >= 8) {
      converter_(*this, target + to_bit / 8, codes, size);
      continue;
    }
    if (converter_ != nullptr) {
      converter_(*this, converted.data(), codes, size);
      codes = converted.data();
    }
    pack_fields(std::span(reinterpret_cast<const std::uint8_t*>(codes), size), bits, packed);
    copy_bits(target, to_bit, packed.data(), 0, size * bits);
  }
}

}  // namespace subtile::cpu
