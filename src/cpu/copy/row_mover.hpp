#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "copy/portable.hpp"

namespace subtile::cpu {

/// Copies a run of bits. Other threads may write the rest of its first and last byte meanwhile.
void copy_bits(std::byte* target, std::int64_t target_bit, const std::byte* source,
               std::int64_t source_bit, std::int64_t count);

/// Moves runs of neighbouring elements as a job asks: copying, converting or filling.
class RowMover {
 public:
  /// A source element takes `stored_bits`: its own width, or 8 if those under 8 bits have a byte
  /// each.
  RowMover(const portable::CopyJob& job, int stored_bits);

  void move(std::byte* target, std::int64_t target_bit, const std::byte* source,
            std::int64_t source_bit, std::int64_t count) const;

 private:
  static constexpr int kBlock = 512;
  using Converter = void (*)(const RowMover& mover, std::byte* target, const std::byte* source,
                             int count);

  template <class Code>
  static void look_up(const RowMover& mover, std::byte* target, const std::byte* source, int count);
  template <class From, class To>
  static void convert_reals(const RowMover& mover, std::byte* target, const std::byte* source,
                            int count);
  static void convert_any(const RowMover& mover, std::byte* target, const std::byte* source,
                          int count);
  Converter choose_converter();

  const portable::CopyJob& job_;
  int stored_bits_;
  /// Works on elements of whole bytes. Null where codes stay as they are.
  Converter converter_ = nullptr;
  /// What each code of a source of up to 8 bits becomes.
  std::array<std::uint64_t, 256> table_;
  /// For a fill: a block of packed elements.
  std::vector<std::byte> pattern_;
};

}  // namespace subtile::cpu
