#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace subtile {

/// A range of bytes on some device.
struct Region {
  /// Keeps the memory alive. Null where the caller does.
  std::shared_ptr<void> owner;
  /// An address, or a `cl_mem`. The offset is apart because a `cl_mem` cannot be advanced.
  void* base = nullptr;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  /// The first byte, on devices that have addresses.
  std::byte* address() const { return static_cast<std::byte*>(base) + offset; }

  Region subregion(std::int64_t start, std::int64_t count) const {
    return {owner, base, offset + start, count};
  }
  /// All from `start` on, without a share in the owner, whose count threads would contend for.
  Region borrow(std::int64_t start = 0) const { return {{}, base, offset + start, bytes - start}; }
};

}  // namespace subtile
