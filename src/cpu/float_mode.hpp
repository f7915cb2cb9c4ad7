#pragma once

#include <cstdint>

namespace subtile::cpu {

/// While it lives, this thread rounds to nearest and keeps subnormal numbers. A host program may
/// have set another mode on some threads only, and a result must not depend on which one ran.
class StandardFloatMode {
 public:
  StandardFloatMode() : saved_(get()) { set(kStandard); }
  ~StandardFloatMode() { set(saved_); }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kStandard = 0x1F80;
  static std::uint64_t get() { return __builtin_ia32_stmxcsr(); }
  static void set(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kStandard = 0;
  static std::uint64_t get() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kStandard = 0;
  static std::uint64_t get() { return kStandard; }
  static void set(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace subtile::cpu
