#pragma once

// The three ways to make a prepared matrix on the current device, which `backend` is. Each writes
// `geometry_of(matrix).bytes()` at `target`, and waits for that.

#include <cstddef>
#include <span>

#include "cuda/layout/row_range.hpp"
#include "cuda/pack/row_sources.hpp"
#include "formats/selection.hpp"
#include "runtime/device_packer.hpp"

namespace subtile::cuda {

/// Throws if an extent is beyond what the kernels index.
Geometry geometry_of(const LoweredMatrix& matrix);

/// From a format's own bytes, which are on the card.
MatrixRanges pack_stored(Backend& backend, const StoredForm& form, const RowChoice& rows,
                         std::byte* target);

/// From rows of prepared matrices of the encoding `from`. `columns` is null for all of theirs.
MatrixRanges pack_prepared(Backend& backend, const LoweredMatrix& matrix, const Encoding& from,
                           std::span<const PreparedRow> rows, const ColumnSelection* columns,
                           std::byte* target);

/// From rows that the host's threads lower, a chunk at a time.
MatrixRanges pack_lowered(Backend& backend, const Lowering& lowering, std::byte* target);

}  // namespace subtile::cuda
