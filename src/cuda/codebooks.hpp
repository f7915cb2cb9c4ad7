#pragma once

#include <map>
#include <mutex>

#include "cuda/dequant/code_table.hpp"
#include "runtime/backend.hpp"

namespace subtile::cuda {

/// A codebook's points on a card, or null for an encoding without one.
struct DevicePoints {
  const half_t* f16 = nullptr;
  const bfloat16_t* bf16 = nullptr;
};

/// The vector codebooks of one card. Each is uploaded when the first weights need it.
class Codebooks {
 public:
  DevicePoints find(Codebook codebook, Backend& backend) {
    if (codebook == Codebook::kNone) return {};
    const std::scoped_lock lock(mutex_);
    if (!uploaded_.contains(codebook))
      uploaded_.emplace(codebook, Uploaded{upload<half_t>(codebook, backend),
                                           upload<bfloat16_t>(codebook, backend)});
    const Uploaded& found = uploaded_.at(codebook);
    return {reinterpret_cast<const half_t*>(found.f16.address()),
            reinterpret_cast<const bfloat16_t*>(found.bf16.address())};
  }

 private:
  struct Uploaded {
    Region f16;
    Region bf16;
  };

  template <class T>
  static Region upload(Codebook codebook, Backend& backend) {
    const std::vector<T> points = points_as<T>(codebook);
    Region region = backend.allocate(std::ssize(points) * 2);
    backend.upload(region, points.data(), {});
    return region;
  }

  std::mutex mutex_;
  std::map<Codebook, Uploaded> uploaded_;
};

}  // namespace subtile::cuda
