#include "commands.hpp"
#include "report.hpp"

namespace subtile::cli {

void run_devices(const CommonOptions& common) {
  Report report(common.json);
  for (const Device device : common.devices_to_visit()) {
    report.add({{"device", "device", text_cell(device.name())},
                {"description", "description", text_cell(device.description())}});
  }
  report.flush();
}

}  // namespace subtile::cli
