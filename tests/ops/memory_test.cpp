// Running out of memory is an `Error` that leaves the library usable, and no call leaks.

#include <malloc.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <thread>

#include <subtile/subtile.hpp>

#include "ops/device_test.hpp"
#include "ops/inputs.hpp"
#include "ops/public_calls.hpp"
#include "refusal.hpp"

namespace subtile::testing {
namespace {

namespace fs = std::filesystem;

std::int64_t count_entries(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

class Memory : public DeviceTest {
 protected:
  void SetUp() override {
    std::string pattern = ::testing::TempDir() + "subtile-memory-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
    calls_ = public_calls(device(), folder_);
  }

  void TearDown() override {
    set_threads(0);
    fs::remove_all(folder_);
  }

  /// Fails each allocation of the call in turn. The call must then throw an `Error` that says so,
  /// or give what it always gives.
  static void sweep(const PublicCall& call, bool lasts, const std::string& expected) {
    for (std::int64_t first = 0;; ++first) {
      try {
        ASSERT_TRUE(call.run({first, lasts})() == expected) << call.name << " at " << first;
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), ::testing::HasSubstr("out of memory")) << call.name;
      } catch (const std::bad_alloc&) {
        FAIL() << call.name << " let bad_alloc out at " << first;
      }
      if (!was_short()) return;
    }
  }

  struct Holdings {
    std::int64_t blocks = live_blocks();
    /// With what drivers hold, and so with the buffers of a device that is the host's processor.
    std::int64_t bytes = mallinfo2().uordblks + mallinfo2().hblkhd;
    std::int64_t descriptors = count_entries("/proc/self/fd");
  };

  std::int64_t mapped_files() const {
    std::ifstream maps("/proc/self/maps");
    std::int64_t count = 0;
    for (std::string line; std::getline(maps, line);) count += line.find(folder_) != line.npos;
    return count;
  }

  /// Takes all of an accelerator's memory, down to blocks of `least` bytes.
  static std::vector<Tensor> take_all_memory(std::int64_t least) {
    std::vector<Tensor> taken;
    for (std::int64_t bytes = std::int64_t{1} << 32; bytes >= least;) {
      try {
        const Tensor block = empty({bytes}, "u8", device());
        // An OpenCL driver may find the memory only when it is used.
        fill(block.slice(0, 0, 4), 0);
        synchronize(device());
        taken.push_back(block);
      } catch (const Error&) {
        bytes /= 2;
      }
    }
    return taken;
  }

  /// Whether the test may fill the device, which is unkind to whoever shares it. OpenCL's drivers
  /// move buffers to the host instead of running out.
  static bool may_fill() { return device().kind() == DeviceKind::kCuda && wants_slow_cases(); }

  static std::int64_t free_bytes() {
    std::int64_t bytes = 0;
    for (const Tensor& block : take_all_memory(1 << 21)) bytes += block.bytes();
    return bytes;
  }

  std::string folder_;
  std::vector<PublicCall> calls_;
};

TEST_P(Memory, AnyAllocationOfAnyCallMayFail) {
  for (const PublicCall& call : calls_) {
    if (call.pace == Pace::kTimed) {
      EXPECT_REFUSAL(call.run({0, true}), "out of memory") << call.name;
      continue;
    }
    // This first run also lets a driver compile, which it would not survive a failure in.
    set_threads(1);
    const std::string expected = call.run({})();
    sweep(call, /*lasts=*/false, expected);
    const Holdings before;
    const std::int64_t files = count_entries(folder_);
    sweep(call, /*lasts=*/true, expected);
    const Holdings after;
    EXPECT_LE(after.blocks, before.blocks) << call.name;
    EXPECT_EQ(after.descriptors, before.descriptors) << call.name;
    EXPECT_EQ(count_entries(folder_), files) << call.name;
    set_threads(4);
    if (device() == Device()) sweep(call, /*lasts=*/false, expected);
  }
}

TEST_P(Memory, ARequestBeyondAnyMemoryIsAnError) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 46;
  const Weights weights = prepare(random({64, 128}, "int4g128"), device());
  const Tensor x = to(random({128}, "f16"), device());
  const std::vector<float> before = values_of(matmul(x, weights));
  const Tensor rows = x.broadcast({kHuge, 128});
  EXPECT_THROW(empty({kHuge, 128}, "q4_0", device()), Error);
  EXPECT_THROW(dense(rows), Error);
  EXPECT_THROW(quantize(rows, "q4_0"), Error);
  EXPECT_THROW(prepare(rows), Error);
  EXPECT_THROW(matmul(rows, weights), Error);
  EXPECT_THROW(Reference(rows, dequantize(weights)), Error);
  EXPECT_EQ(values_of(matmul(x, weights)), before);
}

TEST_P(Memory, AFullDeviceIsAnErrorUntilMemoryIsBack) {
  if (!may_fill()) GTEST_SKIP() << "fills a CUDA device; needs one, and SUBTILE_TEST_ALL=1";
  std::vector<std::string> expected;
  std::erase_if(calls_, [](const PublicCall& call) { return call.pace == Pace::kTimed; });
  expected.reserve(calls_.size());
  for (const PublicCall& call : calls_) expected.push_back(call.run({})());

  std::vector<Tensor> taken = take_all_memory(256);
  int refused = 0;
  for (const PublicCall& call : calls_) {
    try {
      call.run({});
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("out of memory")) << call.name;
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  taken.clear();
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    EXPECT_TRUE(calls_[index].run({})() == expected[index]) << calls_[index].name;
  }
}

TEST_P(Memory, ManyCallsLeakNothing) {
  // A leak in one of the slow calls must still exceed what caches and drivers may come to hold.
  constexpr std::int64_t kSlowRounds = 40;
  constexpr std::int64_t kSpareBlocks = 16;
  constexpr std::int64_t kSpareBytes = 96 << 10;
  const std::int64_t quick = std::ranges::count(calls_, Pace::kQuick, &PublicCall::pace);
  const std::int64_t rounds = divide_up(number_in("SUBTILE_TEST_CASES", 20000), quick);
  const auto run_rounds = [&](std::int64_t count) {
    for (std::int64_t round = 0; round < count; ++round) {
      const bool takes_slow = round % std::clamp<std::int64_t>(count / kSlowRounds, 1, 100) == 0;
      for (const PublicCall& call : calls_) {
        if (call.pace == Pace::kQuick || (call.pace == Pace::kSlow && takes_slow)) call.run({});
      }
    }
    synchronize(device());
  };
  run_rounds(4);
  const std::int64_t was_free = may_fill() ? free_bytes() : 0;
  const std::int64_t was_mapped = mapped_files();
  const Holdings before;
  run_rounds(rounds);
  const Holdings after;
  EXPECT_LE(after.blocks - before.blocks, kSpareBlocks);
  EXPECT_LE(after.bytes - before.bytes, kSpareBytes);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(mapped_files(), was_mapped);
  if (may_fill()) {
    EXPECT_GE(free_bytes(), was_free);
  }
}

class Threads : public Memory {};

// Chiefly for the thread sanitizer.
TEST_P(Threads, MayMakeEveryCallAtOnce) {
  const Tensor source = to(random({64, 256}, "f16"), device());
  const Weights weights = prepare(quantize(source, "int4g128"));
  save(folder_ + "/shared.gguf", source);
  const Model model = load(folder_ + "/shared.gguf");
  const std::vector<float> product = values_of(matmul(source, weights));
  std::array<std::jthread, 3> callers;
  for (int index = 0; index < std::ssize(callers); ++index) {
    callers[index] = std::jthread([&, index] {
      // Each thread has its own list, since some calls write to their arguments.
      const std::string folder = folder_ + "/" + std::to_string(index);
      fs::create_directory(folder);
      for (const PublicCall& call : public_calls(device(), folder)) {
        if (call.pace == Pace::kTimed) continue;
        set_threads(2 + index);
        EXPECT_TRUE(call.run({})() == call.run({})()) << call.name;
        const Tensor x = to(model.only_tensor(), device());
        EXPECT_TRUE(values_of(matmul(x, index == 0 ? weights.clone() : weights)) == product);
      }
    });
  }
}

SUBTILE_TEST_ON_EACH_DEVICE(Memory);
SUBTILE_TEST_ON_EACH_DEVICE(Threads);

}  // namespace
}  // namespace subtile::testing
