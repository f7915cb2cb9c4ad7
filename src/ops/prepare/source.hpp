#pragma once

// Brings the part of a tensor that is to be prepared to where it is lowered.

#include <cstdint>
#include <optional>

#include "ops/prepare/weights.hpp"
#include "runtime/device_packer.hpp"

namespace subtile {

struct Range {
  std::int64_t start;
  std::int64_t stop;

  std::int64_t size() const { return stop - start; }
  friend bool operator==(const Range&, const Range&) = default;
};

/// A part of some weights. A matrix counts as one expert.
struct Box {
  Range experts;
  Range rows;
  Range columns;

  friend bool operator==(const Box&, const Box&) = default;
};

/// All of a matrix or a stack.
Box whole_box(const Extents& shape);

/// Null if the device prepares only what the host has lowered.
DevicePacker* find_packer(Device device);

/// What a `DevicePacker` needs.
struct DeviceSource {
  DevicePacker* packer;
  /// Holds the form's bytes.
  Tensor tensor;
  StoredForm form;
  RowChoice rows;
};

class Source {
 public:
  /// `box` is the part of `tensor`, of at least one element, that becomes the weights of `state`,
  /// which is borrowed.
  Source(const Tensor& tensor, const WeightsState& state, const Box& box);

  /// Dense, and on the host unless the weights' device can prepare it where it is. It may be a copy
  /// of little more than the box.
  const Tensor& tensor() const { return tensor_; }
  /// Within `tensor()`.
  const Box& box() const { return box_; }
  std::int64_t expert_stride() const { return whole_box(tensor_.shape()).rows.size(); }

  /// Uploads the tensor if need be. Nothing if it is for the host to lower.
  std::optional<DeviceSource> stage() const;

 private:
  /// Narrows the tensor to the box's rows and to the units that hold its columns, if the format
  /// has such units. That spares a shard from reading whole rows.
  void cut();

  const WeightsState* state_;
  DevicePacker* packer_;
  Tensor tensor_;
  Box box_;
  /// Whether the tensor holds little but the box.
  bool is_tight_;
};

}  // namespace subtile
