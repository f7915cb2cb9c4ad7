// Run where the OpenCL loader cannot be opened. It is a program of its own, since the library looks
// for the loader only once.

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <string_view>

#include <subtile/device.hpp>
#include <subtile/error.hpp>
#include <subtile/opencl.hpp>

namespace {

bool expect(bool condition, const char* claim) {
  if (!condition) std::fprintf(stderr, "not true: %s\n", claim);
  return condition;
}

template <class Call>
bool throws(Call call, std::string_view text) {
  try {
    call();
  } catch (const subtile::Error& error) {
    return std::string_view(error.what()).find(text) != std::string_view::npos;
  }
  return false;
}

}  // namespace

int main() {
  using subtile::Device;
  using subtile::DeviceKind;
  const std::vector<Device> devices = subtile::devices();
  const bool passes =
      expect(std::ranges::count(devices, DeviceKind::kCpu, &Device::kind) == 1,
             "the CPU is listed") &&
      expect(std::ranges::count(devices, DeviceKind::kOpenCl, &Device::kind) == 0,
             "no OpenCL device is listed") &&
      expect(dlsym(RTLD_DEFAULT, "clFinish") == nullptr, "no OpenCL function is exported") &&
      expect(throws([] { return Device("opencl"); }, "there is no device opencl:0"),
             "asking for a device is an error") &&
      expect(throws([] { subtile::opencl_device(nullptr, nullptr); }, "no OpenCL loader"),
             "handing in a context is an error");
  return passes ? 0 : 1;
}
