#include <fmt/core.h>

#include <subtile/subtile.hpp>

#include "commands.hpp"
#include "measure.hpp"

namespace subtile::cli {

void run_demo(const CommonOptions& common) {
  const std::vector<Device> devices = common.devices_to_visit();
  const Tensor dense = random({4096, 4096}, "f16");
  const Tensor packed = quantize(dense, "int4g128");
  Report report(common.json);
  report.note(fmt::format("Quantised a {} layer from {} of f16 to {} of {}.",
                          shape_cell(dense.shape()).text, bytes_cell(dense.bytes()).text,
                          bytes_cell(packed.bytes()).text, packed.format().name()));

  for (std::size_t index = 0; index < devices.size(); ++index) {
    report.note("");
    Meter meter(devices[index], common, {.rows = {1, 16, 128}});
    meter.measure({.matrices = {packed}}, fmt::format("{}/{}", index + 1, devices.size()));
    meter.finish();
  }
  report.note("\nEvery product agrees with the reference. Next, try `subtile bench MODEL.gguf`.");
}

}  // namespace subtile::cli
