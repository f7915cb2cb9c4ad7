#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "ops/judge.hpp"
#include "ops/synthetic.hpp"
#include "runtime/backend.hpp"

namespace subtile {

inline void PrintTo(const Device& device, std::ostream* stream) { *stream << device.name(); }

namespace testing {

/// A test that runs once on each device, and fails if its judge saw a fault.
class DeviceTest : public ::testing::TestWithParam<Device> {
 protected:
  void TearDown() override { EXPECT_EQ(judge_.faults(), 0) << "the first are printed above"; }

  static Device device() { return GetParam(); }
  static bool is_accelerator() { return backend_of(device()).is_accelerator(); }

  /// OpenCL compiles for each encoding, which takes longer than all its products do.
  static bool takes_every_encoding() {
    return device().kind() != DeviceKind::kOpenCl || wants_slow_cases();
  }

  static std::vector<Corner> corners_to_test() {
    std::vector<Corner> chosen = corners();
    std::erase_if(chosen, [](const Corner& corner) {
      return !corner.is_essential && !takes_every_encoding();
    });
    return chosen;
  }

  Judge judge_{device()};
};

inline std::string device_test_name(const ::testing::TestParamInfo<Device>& info) {
  std::string name = info.param.name();
  std::erase(name, ':');
  return name;
}

}  // namespace testing
}  // namespace subtile

#define SUBTILE_TEST_ON_EACH_DEVICE(suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(::subtile::testing::devices_to_test()), \
                           ::subtile::testing::device_test_name)
