#pragma once

// What a file may ask of a reader. Each limit is several times what published models bring, and
// low enough that a bad file is refused quickly and in little memory. docs/files.md lists them.

#include <cstdint>

#include "base/fail.hpp"

namespace subtile::io {

inline constexpr std::int64_t kMebibyte = std::int64_t{1} << 20;

/// Keys and tensor records. A tokenizer of 262,144 tokens with its merges takes about 15 MB.
inline constexpr std::int64_t kMostGgufHeaderBytes = 64 * kMebibyte;
inline constexpr std::int64_t kMostSafetensorsHeaderBytes = 32 * kMebibyte;
inline constexpr std::int64_t kMostNpyHeaderBytes = kMebibyte;
inline constexpr std::int64_t kMostIndexBytes = 64 * kMebibyte;
inline constexpr std::int64_t kMostConfigBytes = 16 * kMebibyte;

inline constexpr std::int64_t kMostTensorsInFile = 200'000;
inline constexpr std::int64_t kMostTensorsInModel = 2'000'000;
inline constexpr std::int64_t kMostFiles = 10'000;
inline constexpr std::int64_t kMostMetadataKeys = 200'000;
inline constexpr std::int64_t kMostNameBytes = 1024;
inline constexpr std::int64_t kMostRank = 8;
/// Of JSON values, and of GGUF arrays.
inline constexpr int kMostNesting = 32;

/// Throws unless `count` is at most `limit`. `what` is the thing counted, as in "tensors".
inline void check_limit(std::uint64_t count, std::int64_t limit, const char* what) {
  if (count > static_cast<std::uint64_t>(limit)) {
    fail("it has {} {}, but the limit is {}", count, what, limit);
  }
}

}  // namespace subtile::io
