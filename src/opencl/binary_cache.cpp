// An entry is the whole key, the binary, and a checksum of both. The key settles a clash of file
// names. The checksum is there because drivers trust a binary, and may crash on a damaged one.

#include "opencl/binary_cache.hpp"

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>

namespace subtile::opencl {
namespace {

constexpr std::size_t kDigestSize = 16;
constexpr std::uintmax_t kMostEntryBytes = std::uintmax_t{1} << 28;

/// 64-bit FNV-1a, in hexadecimal.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::string header_of(std::string_view key) { return fmt::format("{}\n{}", key.size(), key); }

}  // namespace

BinaryCache BinaryCache::from_environment() {
  const auto under = [](const char* root, const char* rest) {
    return BinaryCache(root != nullptr && *root != '\0' ? std::string(root) + rest : "");
  };
  if (const char* chosen = std::getenv("SUBTILE_CACHE_DIR")) return under(chosen, "/opencl");
  const BinaryCache standard = under(std::getenv("XDG_CACHE_HOME"), "/subtile/opencl");
  return standard.is_on() ? standard : under(std::getenv("HOME"), "/.cache/subtile/opencl");
}

std::string BinaryCache::path_of(std::string_view key) const {
  return fmt::format("{}/{}.bin", folder_, digest(key));
}

std::optional<std::string> BinaryCache::load(std::string_view key) const {
  if (!is_on()) return std::nullopt;
  const std::string path = path_of(key);
  const std::string header = header_of(key);
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error || size <= header.size() + kDigestSize || size > kMostEntryBytes) return std::nullopt;

  std::string entry(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(entry.data(), size)) return std::nullopt;
  const std::string_view body(entry.data(), size - kDigestSize);
  if (!body.starts_with(header) || !entry.ends_with(digest(body))) return std::nullopt;
  return std::string(body.substr(header.size()));
}

void BinaryCache::store(std::string_view key, std::string_view binary) const {
  if (!is_on()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  std::string entry = header_of(key).append(binary);
  entry += digest(entry);

  // A reader sees the old file or the new one, never a part.
  const std::string path = path_of(key);
  std::string temporary = path + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  const bool is_whole = write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !is_whole || std::rename(temporary.c_str(), path.c_str()) != 0) {
    std::filesystem::remove(temporary, error);
  }
}

}  // namespace subtile::opencl
