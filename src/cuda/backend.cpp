#include "cuda/backend.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/fail.hpp"
#include "cuda/gemm/epilogue/finish.hpp"
#include "cuda/pack/packer.hpp"
#include "cuda/peak.hpp"
#include "cuda/prepared.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kOldestArchitecture = 8;  // The first with `cp.async` and bf16.

/// A handle of the runtime's, made by `create(&handle)` and ended by `Destroy`.
template <class Handle, cudaError_t (*Destroy)(Handle), class Create>
auto own(const char* action, Create create) {
  Handle handle = nullptr;
  check(create(&handle), action);
  const auto destroy = [](Handle owned) { Destroy(owned); };
  return std::unique_ptr<std::remove_pointer_t<Handle>, decltype(destroy)>(handle);
}

void check_allocation(cudaError_t status, std::int64_t bytes, int index) {
  if (status == cudaSuccess) return;
  check(status, fmt::format("allocate {} bytes on cuda:{}", bytes, index).c_str());
}

class CudaBackend final : public Backend, public DevicePacker {
 public:
  explicit CudaBackend(int index) : index_(index) {
    check(cudaGetDeviceProperties(&properties_, index), "describe a device");
  }

  bool is_supported() const { return properties_.major >= kOldestArchitecture; }

  std::string description() const override {
    return fmt::format("{}, sm_{}{}, {} multiprocessors, {} GiB", properties_.name,
                       properties_.major, properties_.minor, properties_.multiProcessorCount,
                       properties_.totalGlobalMem >> 30);
  }
  bool is_accelerator() const override { return true; }
  std::int64_t cache_bytes() const override { return properties_.l2CacheSize; }

  Region allocate(std::int64_t bytes) override {
    const DeviceScope scope(index_);
    void* data = nullptr;
    check_allocation(cudaMalloc(&data, bytes), bytes, index_);
    return {{data, [index = index_](void* memory) { free_memory(index, memory); }}, data, 0, bytes};
  }

  Region scratch(std::int64_t bytes, Stream stream) override {
    // Some virtual cards have no pools. Freeing then waits for the work, which is slow but right.
    if (properties_.memoryPoolsSupported == 0) return allocate(bytes);
    const DeviceScope scope(index_);
    void* data = nullptr;
    check_allocation(cudaMallocAsync(&data, bytes, native(stream)), bytes, index_);
    const auto release = [index = index_, stream](void* memory) {
      free_memory(index, memory, stream);
    };
    return {{data, release}, data, 0, bytes};
  }

  void upload(const Region& target, const void* source, Stream stream) override {
    transfer(target.address(), source, target.bytes, stream);
    synchronize(stream);
  }

  void download(void* target, const Region& source, Stream stream) override {
    transfer(target, source.address(), source.bytes, stream);
    synchronize(stream);
  }

  void copy(const Region& target, const Region& source, Stream stream) override {
    transfer(target.address(), source.address(), source.bytes, stream);
  }

  void synchronize(Stream stream) override {
    const DeviceScope scope(index_);
    check(cudaStreamSynchronize(native(stream)), "finish the stream's work");
  }

  void finish(const Finishing& finishing) override {
    const DeviceScope scope(index_);
    launch_finish(finishing, finishing.overlap && context().properties().has_clusters);
  }

  std::int64_t prepared_bytes(const LoweredMatrix& matrix) const override {
    return PreparedMatrix::bytes_for(matrix, geometry_of(matrix));
  }

  std::unique_ptr<Prepared> prepare(const Lowering& lowering, Region storage) override {
    const DeviceScope scope(index_);
    const MatrixRanges ranges = pack_lowered(*this, lowering, storage.address());
    return std::make_unique<CudaWeights>(context(), lowering.matrix(), ranges, std::move(storage));
  }

  std::unique_ptr<Prepared> pack(const StoredForm& form, const RowChoice& rows,
                                 Region storage) override {
    const DeviceScope scope(index_);
    const MatrixRanges ranges = pack_stored(*this, form, rows, storage.address());
    return std::make_unique<CudaWeights>(context(), form.matrix, ranges, std::move(storage));
  }

  bool repack(Prepared& target, const StoredForm& form, const RowChoice& rows) override {
    // Whether a graph allows the new values is known only once they are packed.
    if (matrix_of(target).captured.has_any()) return false;
    const DeviceScope scope(index_);
    const MatrixRanges ranges = pack_stored(*this, form, rows, matrix_of(target).storage.address());
    static_cast<CudaWeights&>(target).adopt(form.matrix, ranges);
    return true;
  }

  std::unique_ptr<Prepared> select(const LoweredMatrix& matrix,
                                   FunctionRef<RowOfPrepared(std::int64_t)> source,
                                   const ColumnSelection* columns, Region storage) override {
    std::vector<PreparedRow> rows(matrix.rows);
    for (std::int64_t index = 0; index < matrix.rows; ++index) {
      const auto [weights, row] = source(index);
      const PreparedMatrix& from = matrix_of(*weights);
      rows[index] = {from.arrays().from_tile_row(from.geometry, static_cast<int>(row / Tile::kH)),
                     static_cast<int>(row % Tile::kH)};
    }
    const DeviceScope scope(index_);
    const Encoding& encoding = matrix_of(*source(0).weights).lowered.encoding;
    const MatrixRanges ranges =
        pack_prepared(*this, matrix, encoding, rows, columns, storage.address());
    return std::make_unique<CudaWeights>(context(), matrix, ranges, std::move(storage));
  }

  std::unique_ptr<Multiplicand> group(std::span<const GroupPart> parts, std::int64_t) override {
    return make_group(context(), parts);
  }

  // Replaying a graph leaves the host's launch time out, as a server that uses graphs would.
  std::vector<double> time(FunctionRef<void(Stream)> enqueue, int repeats) override {
    const DeviceScope scope(index_);
    // While a blocking stream is captured, no thread may use the default one.
    synchronize({});
    const auto stream =
        own<cudaStream_t, cudaStreamDestroy>("create a stream", [](cudaStream_t* result) {
          return cudaStreamCreateWithFlags(result, cudaStreamNonBlocking);
        });
    const auto graph =
        own<cudaGraph_t, cudaGraphDestroy>("record a graph", [&](cudaGraph_t* result) {
          check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal),
                "record a graph");
          try {
            enqueue({stream.get()});
          } catch (...) {
            if (cudaStreamEndCapture(stream.get(), result) == cudaSuccess)
              cudaGraphDestroy(*result);
            throw;
          }
          return cudaStreamEndCapture(stream.get(), result);
        });
    const auto runnable = own<cudaGraphExec_t, cudaGraphExecDestroy>(
        "instantiate a graph",
        [&](cudaGraphExec_t* result) { return cudaGraphInstantiate(result, graph.get(), 0); });

    // All the runs are queued before any is waited for, so the card never idles between events.
    const auto create_event = [](cudaEvent_t* event) { return cudaEventCreate(event); };
    std::vector<decltype(own<cudaEvent_t, cudaEventDestroy>("", create_event))> ends;
    for (int run = 0; run <= repeats; ++run) {
      ends.push_back(own<cudaEvent_t, cudaEventDestroy>("create an event", create_event));
      check(cudaGraphLaunch(runnable.get(), stream.get()), "run a graph");
      check(cudaEventRecord(ends.back().get(), stream.get()), "record an event");
    }
    synchronize({stream.get()});
    std::vector<double> seconds;
    for (int run = 0; run < repeats; ++run) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, ends[run].get(), ends[run + 1].get()),
            "read a timer");
      seconds.push_back(milliseconds * 1e-3);
    }
    return seconds;
  }

  Peak measure_peak(Real input, Activations) override {
    constexpr std::int64_t kBytes = std::int64_t{1} << 30;
    constexpr int kRepeats = 5;
    const Region buffer = allocate(kBytes);
    const bool is_bf16x3 = input == Real::kF32;
    const DeviceProperties& device = context().properties();
    double operations = 0;
    const auto read = [&](Stream stream) { launch_read(buffer.address(), kBytes, stream); };
    const auto multiply = [&](Stream stream) {
      operations =
          launch_multiply(device, device.has_wgmma && !is_bf16x3, buffer.address(), stream);
    };
    const double read_seconds = std::ranges::min(time(read, kRepeats));
    const double multiply_seconds = std::ranges::min(time(multiply, kRepeats));
    return {kBytes / read_seconds, operations / multiply_seconds / (is_bf16x3 ? kBf16Parts : 1)};
  }

 private:
  void transfer(void* target, const void* source, std::int64_t bytes, Stream stream) const {
    const DeviceScope scope(index_);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, native(stream)), "copy memory");
  }

  /// Made on first use, since that starts a CUDA context, which merely listing devices should not.
  Context& context() {
    std::call_once(has_context_, [&] { context_ = std::make_unique<Context>(*this, index_); });
    return *context_;
  }

  int index_;
  cudaDeviceProp properties_{};
  std::once_flag has_context_;
  std::unique_ptr<Context> context_;
};

/// Indices are CUDA's own, so the list ends before the first card that is too old.
std::deque<CudaBackend>& find_cards() {
  auto& cards = *new std::deque<CudaBackend>;  // Outlives every tensor, static ones too.
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;
  for (int index = 0; index < count; ++index) {
    if (!cards.emplace_back(index).is_supported()) {
      cards.pop_back();
      break;
    }
  }
  return cards;
}

}  // namespace

Backend* find_backend(int index) {
  static std::deque<CudaBackend>& cards = find_cards();
  return index < std::ssize(cards) ? &cards[index] : nullptr;
}

}  // namespace subtile::cuda
