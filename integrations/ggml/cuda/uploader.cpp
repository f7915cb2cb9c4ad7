#include "ggml/cuda/uploader.hpp"

#include <algorithm>
#include <cstring>

#include <subtile/threads.hpp>

namespace subtile::ggml::cuda {
namespace {

constexpr std::size_t kTaskBytes = 128 << 10;
constexpr int kMostThreads = 8;

void copy_on_threads(std::byte* target, const std::byte* source, std::size_t bytes) {
#pragma omp parallel for num_threads(std::min(threads(), kMostThreads)) schedule(dynamic)
  for (std::size_t start = 0; start < bytes; start += kTaskBytes) {
    std::memcpy(target + start, source + start, std::min(kTaskBytes, bytes - start));
  }
}

}  // namespace

bool Uploader::suits(const void* source, std::size_t bytes) {
  if (bytes < 2 * kTaskBytes) return false;
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, source), "look at a pointer");
  return attributes.type == cudaMemoryTypeUnregistered;
}

void Uploader::copy(std::byte* target, const std::byte* source, std::size_t bytes,
                    cudaStream_t stream) {
  for (std::size_t start = 0; start < bytes; start += kPieceBytes) {
    const std::size_t index = start / kPieceBytes % emptied_.size();
    const std::size_t count = std::min(kPieceBytes, bytes - start);
    std::byte* const piece = memory_.get() + index * kPieceBytes;
    check(cudaEventSynchronize(emptied_[index].get()), "finish a copy");
    copy_on_threads(piece, source + start, count);
    copy_async(target + start, piece, count, stream);
    check(cudaEventRecord(emptied_[index].get(), stream), "record an event");
  }
  wait_for(stream);
}

}  // namespace subtile::ggml::cuda
