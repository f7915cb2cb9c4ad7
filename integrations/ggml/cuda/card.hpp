#pragma once

#include <ggml-backend-impl.h>

#include <mutex>
#include <optional>
#include <string>

#include <subtile/device.hpp>

#include "ggml/cuda/scratch.hpp"
#include "ggml/cuda/uploader.hpp"

namespace subtile::ggml::cuda {

/// One card: the context of its ggml device and of its buffer types. It lives as long as the
/// process.
struct Card {
  Device device;
  std::string name;
  std::string host_name;
  std::string description;
  std::string bus_id;
  std::size_t total_bytes = 0;
  ggml_backend_device handle = {};
  ggml_backend_buffer_type buffer_type = {};
  ggml_backend_buffer_type host_buffer_type = {};

  /// What loading needs: `staging` holds each weight in the file's layout while it is prepared.
  /// Making them for every tensor would be slow, so they stay until the card's memory is next
  /// counted, taken or given back.
  Scratch staging;
  std::optional<Uploader> uploader;
  std::mutex staging_mutex;

  /// Makes it the calling thread's card.
  void select() const { check(cudaSetDevice(device.index()), "select the card"); }

  void release_staging() {
    const std::scoped_lock lock(staging_mutex);
    staging.release();
    uploader.reset();
  }
};

inline Card& card_of(ggml_backend_dev_t device) { return *static_cast<Card*>(device->context); }

}  // namespace subtile::ggml::cuda
