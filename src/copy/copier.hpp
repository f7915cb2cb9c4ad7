#pragma once

#include <array>

#include <subtile/device.hpp>

#include "copy/plan.hpp"
#include "runtime/region.hpp"

namespace subtile {

/// Which side of a copy is in the host's memory rather than the device's.
enum class HostSide { kSource, kTarget };

/// Named after the functions in portable/. The last two compute in `double`.
enum class BlockKernel {
  kDequantizeOctets,
  kDequantizeLevels,
  kQuantizeGroup,
  kFitGroup,
  kFitSuperblock,
};

struct BlockPlan {
  enum class Direction { kDequantize, kQuantize };

  BlockKernel kernel;
  portable::BlockJob job;
  /// The storage of the view. Here and in the parts, kernels take the base and the job the offset.
  Region values;
  /// Those of the quantised tensor, with the last repeated if there are fewer.
  std::array<Region, 3> parts;
  /// For quantising: `kFindings` words that start as zero, at the base of their allocation.
  Region findings;
};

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

  virtual bool has_doubles() { return true; }
  /// Not for the CPU, where the codecs do this.
  virtual void convert_blocks(const BlockPlan& /*plan*/, Stream /*stream*/) {}
};

/// Defined with the table of back ends, in `ops/devices.cpp`.
Copier& copier_of(Device device);

}  // namespace subtile
