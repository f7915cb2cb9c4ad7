#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include <subtile/core/host_device.hpp>

#include "formats/selection.hpp"
#include "formats/stored_form.hpp"
#include "runtime/backend.hpp"

namespace subtile {

/// Some rows of each of some experts, padded to `padded` by repeats of the last.
struct RowChoice {
  std::int64_t first;
  std::int64_t count;
  std::int64_t padded;
  /// From one expert to the next in the stored matrix.
  std::int64_t stride;

  SUBTILE_HOST_DEVICE std::int64_t stored_row(std::int64_t row) const {
    return first + row / padded * stride + std::min(row % padded, count - 1);
  }
};

struct RowOfPrepared {
  const Prepared* weights;
  std::int64_t row;
};

/// What a `Backend` also is if its device lowers and packs by itself. A form's bytes are on that
/// device, and its matrix has as many rows as are chosen. All calls are complete on return.
class DevicePacker {
 public:
  virtual ~DevicePacker() = default;

  /// Gives what `Backend::prepare` would, byte for byte, in the same `storage`.
  virtual std::unique_ptr<Prepared> pack(const StoredForm& form, const RowChoice& rows,
                                         Region storage) = 0;
  /// The same into the memory of `target`, under the conditions of `Prepared::overwrite`. False if
  /// it must not, and has changed nothing.
  virtual bool repack(Prepared& target, const StoredForm& form, const RowChoice& rows) = 0;

  /// Makes `matrix` from rows of this device's prepared weights, which all have one encoding.
  /// `columns` is null to take all of theirs.
  virtual std::unique_ptr<Prepared> select(const LoweredMatrix& matrix,
                                           FunctionRef<RowOfPrepared(std::int64_t)> source,
                                           const ColumnSelection* columns, Region storage) = 0;
};

}  // namespace subtile
