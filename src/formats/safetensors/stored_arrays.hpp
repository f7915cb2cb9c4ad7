#pragma once

// A format whose codes and scales lie in separate arrays, as data for the host and devices.

#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/quantize/fitter.hpp"
#include "formats/stored_form.hpp"

namespace subtile {

/// Unlike a `StoredForm` it comes from the parts' addresses alone, so it describes memory that is
/// yet to be written, and memory on a device without waiting for it.
struct StoredArrays {
  /// Its `group` is ignored. Where there is a stored `table`, its own is the one to write.
  Encoding encoding;
  /// Columns that share a scale. A row's last group may be short.
  std::int64_t group = 0;
  StoredPlaces places;
  /// Empty, or the levels of the 16 codes, as f32.
  std::span<std::byte> table;
  /// Empty, or one f32 that multiplies every scale, or that divides it.
  std::span<std::byte> tensor_scale;
  bool does_tensor_scale_divide = false;
  /// Whether another array names each column's group. Quantising leaves the groups in order.
  bool has_group_indices = false;

  /// `scale` under the tensor's scale, if there is one.
  SUBTILE_HOST_DEVICE float scaled(float scale) const {
    if (tensor_scale.empty()) return scale;
    const auto stored = load_at<float>(tensor_scale, 0);
    return does_tensor_scale_divide ? scale / stored : scale * stored;
  }

  SUBTILE_HOST_DEVICE void write_tensor_scale(float multiplier) const {
    if (!tensor_scale.empty())
      store_at(tensor_scale, 0, does_tensor_scale_divide ? 1 / multiplier : multiplier);
  }

  /// Writes what all rows share, for a tensor of that largest magnitude.
  SUBTILE_HOST_DEVICE void write_shared_parts(float largest) const {
    if (!table.empty()) store_at(table, 0, encoding.table);
    write_tensor_scale(tensor_scale_for(largest));
  }
};

}  // namespace subtile
