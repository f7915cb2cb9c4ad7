#pragma once

#include <subtile/device.hpp>

#include "copy/plan.hpp"

namespace subtile {

/// Which side of a copy is in the host's memory rather than the device's.
enum class HostSide { kSource, kTarget };

class FormatKernels;

/// One device's kernels that copy. It lives as long as the process, and any thread may
/// call it. Plans are never `kContiguous`, which `Backend::copy` serves.
class Copier {
 public:
  virtual ~Copier() = default;

  /// The plan's kernel if the device has it for this case, and otherwise a more general one.
  virtual CopyKernel kernel_for(const CopyPlan& plan) = 0;
  virtual void copy(const CopyPlan& plan, Stream stream) = 0;

  /// Whether the driver can copy this by itself between the device and the host.
  virtual bool can_transfer(const CopyPlan& /*plan*/) { return false; }
  /// Follows the stream's earlier work, and is complete on return. False if the driver refuses.
  virtual bool transfer(const CopyPlan& /*plan*/, HostSide /*host*/, Stream /*stream*/) {
    return false;
  }

  /// Null if the host's codecs quantise and dequantise for this device.
  virtual FormatKernels* format_kernels() { return nullptr; }
};

/// Defined with the table of back ends, in `ops/devices.cpp`.
Copier& copier_of(Device device);

}  // namespace subtile
