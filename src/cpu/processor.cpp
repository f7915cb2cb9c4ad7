#include "cpu/processor.hpp"

#include <algorithm>
#include <fstream>
#include <vector>

#if defined(SUBTILE_CPU_X86_LEVELS)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(SUBTILE_CPU_ARM_LEVELS)
#include <sys/auxv.h>
#endif

namespace subtile::cpu {

// The builds of `kernels/`, as CMakeLists.txt lists them.
// clang-format off
namespace portable { extern const Kernel kIntegerKernel, kRealKernel; }
namespace avx2 { extern const Kernel kIntegerKernel, kRealKernel; }
namespace avxvnni { extern const Kernel kIntegerKernel; }
namespace avx512 { extern const Kernel kIntegerKernel, kRealKernel; }
namespace avx512bf { extern const Kernel kBfloatKernel; }
namespace amx { extern const Kernel kBfloatKernel; }
namespace neon { extern const Kernel kIntegerKernel, kRealKernel; }
// clang-format on

namespace {

#if defined(SUBTILE_CPU_X86_LEVELS)

struct Leaf {
  Leaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Linux keeps the tiles from a process until it asks, because they enlarge its signal frames.
bool may_use_amx() {
#ifdef __linux__
  constexpr unsigned kTilesAndBfloat = 1U << 24 | 1U << 22;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (Leaf(7, 0).edx & kTilesAndBfloat) == kTilesAndBfloat &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::vector<Candidate> find_vector_kernels() {
  // The builtin also asks whether the system saves the registers. Not every compiler knows the
  // newer names, so those come from cpuid.
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        (Leaf(1, 0).ecx & bit_F16C) != 0;
  if (!has_avx2) return {};
  const bool has_avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  std::vector<Candidate> found;
  if (has_avx512 && (Leaf(7, 1).eax & bit_AVX512BF16) != 0) {
    if (may_use_amx()) found.push_back({&amx::kBfloatKernel, /*has_matrix_unit=*/true});
    // Intel's cores multiply pairs of bf16 at less than their rate for f32.
    found.push_back({.kernel = &avx512bf::kBfloatKernel,
                     .is_second_best = static_cast<bool>(__builtin_cpu_is("intel"))});
  }
  if (has_avx512) {
    found.push_back({&avx512::kIntegerKernel});
    found.push_back({&avx512::kRealKernel});
  }
  if ((Leaf(7, 1).eax & bit_AVXVNNI) != 0) found.push_back({&avxvnni::kIntegerKernel});
  found.push_back({&avx2::kIntegerKernel});
  found.push_back({&avx2::kRealKernel});
  return found;
}

#elif defined(SUBTILE_CPU_ARM_LEVELS)

std::vector<Candidate> find_vector_kernels() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
  return {{&neon::kIntegerKernel}, {&neon::kRealKernel}};
}

#else

std::vector<Candidate> find_vector_kernels() { return {}; }

#endif

}  // namespace

std::span<const Candidate> candidates() {
  // Never destroyed, like the device itself.
  static const auto& all = *[] {
    auto* found = new std::vector(find_vector_kernels());
    found->push_back({&portable::kIntegerKernel});
    found->push_back({&portable::kRealKernel});
    return found;
  }();
  return all;
}

const Kernel& best_real_kernel() {
  const auto is_real = [](const Candidate& candidate) {
    return candidate.kernel->arithmetic == Arithmetic::kF32;
  };
  return *std::ranges::find_if(candidates(), is_real)->kernel;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::int64_t last_cache_bytes() {
  // The C library reports a whole socket's cache on some processors, and nothing on others.
  std::int64_t largest_kibibytes = 0;
  for (const char* index : {"0", "1", "2", "3"}) {
    std::int64_t kibibytes = 0;
    std::ifstream(std::string("/sys/devices/system/cpu/cpu0/cache/index") + index + "/size") >>
        kibibytes;
    largest_kibibytes = std::max(largest_kibibytes, kibibytes);
  }
  constexpr std::int64_t kUsualBytes = 32 << 20;
  return largest_kibibytes > 0 ? largest_kibibytes << 10 : kUsualBytes;
}

}  // namespace subtile::cpu
