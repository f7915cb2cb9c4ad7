#include "opencl/copier.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "base/arithmetic.hpp"
#include "copy/gpu_plan.hpp"
#include "opencl/backend.hpp"
#include "opencl/session.hpp"

namespace subtile::opencl {
namespace {

#include "copy_texts.inc"

using portable::Axis;

// A kernel takes its job and up to three buffers.
static_assert(std::max({sizeof(portable::CopyJob), sizeof(portable::RowsJob),
                        sizeof(portable::TilesJob), sizeof(portable::ConversionJob)}) +
                  3 * sizeof(cl_ulong) <=
              kArgumentBytes);

constexpr int kMostItems = 256;
constexpr int kFewestTileItems = 32;
// Beyond this many, each item of the rows and general kernels runs several iterations.
constexpr std::int64_t kMostItemsInAll = 1 << 28;

/// One side of a copy as `clEnqueueCopyBufferRect` takes it.
struct Pitches {
  cl::size_t<3> origin;
  std::size_t row;
  std::size_t slice;
};

struct DriverRectangle {
  cl::size_t<3> region;
  Pitches source;
  Pitches target;
};

std::optional<DriverRectangle> find_rectangle(const CopyPlan& plan) {
  const portable::CopyJob& job = plan.job;
  const portable::Walk& walk = job.walk;
  if (plan.kernel != CopyKernel::kRows || job.converts || job.is_fill || walk.rank < 2 ||
      walk.rank > 3 || plan.source_alignment == 0 || plan.target_alignment == 0) {
    return std::nullopt;
  }
  const std::int64_t row_bytes = walk.axes[0].extent * job.to.bits / 8;
  const std::int64_t rows = walk.axes[1].extent;
  bool fits = true;
  const auto pitches_of = [&](long Axis::* step, std::int64_t first_bit) -> Pitches {
    const std::int64_t row = walk.axes[1].*step / 8;
    const std::int64_t first = first_bit / 8;
    fits = fits && row >= row_bytes;
    if (!fits) return {};
    const std::int64_t slice = walk.rank == 3 ? walk.axes[2].*step / 8 : (first / row + rows) * row;
    // Some drivers want a region that starts within a row or a slice to end there too.
    fits = slice > 0 && slice % row == 0 && first % row + row_bytes <= row &&
           first % slice / row + rows <= slice / row;
    if (!fits) return {};
    Pitches pitches{{}, static_cast<std::size_t>(row), static_cast<std::size_t>(slice)};
    pitches.origin[0] = first % row;
    pitches.origin[1] = first % slice / row;
    pitches.origin[2] = first / slice;
    return pitches;
  };
  DriverRectangle rectangle{.source = pitches_of(&Axis::source_step, job.source_bit),
                            .target = pitches_of(&Axis::target_step, job.target_bit)};
  rectangle.region[0] = row_bytes;
  rectangle.region[1] = rows;
  rectangle.region[2] = walk.rank == 3 ? walk.axes[2].extent : 1;
  return fits ? std::optional(rectangle) : std::nullopt;
}

/// Drivers differ in which legal rectangles they take, so a refusal only means another way.
bool is_accepted(cl_int status) {
  if (status != CL_INVALID_VALUE) check(status, "copy a rectangle");
  return status == CL_SUCCESS;
}

/// Different handles can be the same memory, if one or both are sub-buffers.
void check_apart(const CopyPlan& plan, const cl::Buffer& target, const cl::Buffer& source) {
  const auto whole_of = [](const cl::Buffer& buffer) {
    cl_mem parent = nullptr;
    check(buffer.getInfo(CL_MEM_ASSOCIATED_MEMOBJECT, &parent), "find a buffer's parent");
    return parent != nullptr ? parent : buffer();
  };
  if (target() == source() || whole_of(target) != whole_of(source)) return;
  const auto distance =
      static_cast<std::int64_t>(target.getInfo<CL_MEM_OFFSET>() - source.getInfo<CL_MEM_OFFSET>());
  if (may_overlap(plan.job, 8 * distance)) {
    fail("the source and the target of a copy overlap, as parts of one OpenCL buffer");
  }
}

class OpenClCopier final : public Copier {
 public:
  explicit OpenClCopier(Session& session) : session_(session) {}

  CopyKernel kernel_for(const CopyPlan& plan) override {
    // Within one buffer, drivers refuse pitches that differ.
    if (plan.target != plan.source && find_rectangle(plan)) return CopyKernel::kRectangle;
    if (plan_rows(plan) || plan_conversion(plan)) return CopyKernel::kRows;
    return find_tiles(plan) ? CopyKernel::kTiled : CopyKernel::kGeneral;
  }

  void copy(const CopyPlan& plan, Stream stream) override {
    const cl::CommandQueue queue = session_.queue(stream);
    const cl::Buffer target = target_of(plan);
    const cl::Buffer source = source_of(plan);
    check_apart(plan, target, source);
    const auto launch_over = [&](std::int64_t count, Kernel& kernel, const auto& job) {
      launch(kernel, queue, std::min(count, kMostItemsInAll), job, target, source);
    };

    if (const auto rectangle = plan.target != plan.source ? find_rectangle(plan) : std::nullopt) {
      const auto& [region, from, to] = *rectangle;
      const cl_int status = queue.enqueueCopyBufferRect(
          source, target, from.origin, to.origin, region, from.row, from.slice, to.row, to.slice);
      if (is_accepted(status)) return;
    }
    // Tiles and elements under a byte are merged into the words that are there.
    const bool merges = plan.kernel == CopyKernel::kTiled || plan.job.to.bits < 8;
    check_access(target, "the target", merges ? Access::kReadAndWrite : Access::kWrite);
    if (!plan.job.is_fill) check_access(source, "the source", Access::kRead);
    if (const auto rows = plan_rows(plan)) {
      constexpr std::array kUnits = {"uchar", "ushort", "uint", "uint2", "uint4"};
      const char* unit = kUnits[std::countr_zero<unsigned>(rows->alignment)];
      launch_over(rows->job.walk.count, find_kernel("copy_rows", fmt::format("UNIT {}", unit)),
                  rows->job);
    } else if (const auto conversion = plan_conversion(plan)) {
      launch(find_kernel("convert_rows", "CONVERT"), queue,
             divide_up(conversion->walk.count, int{portable::kVec8sOfThread}), *conversion, target,
             source);
    } else if (const auto tiles = find_tiles(plan)) {
      tile_kernel(plan).launch(queue, tiles->tiles * tiles->threads, tiles->threads, tiles->job,
                               target, source, cl::Local(tiles->local_bytes));
    } else {
      launch_over(divide_up(plan.job.walk.count, run_of_thread(&plan.job)),
                  find_kernel("copy_general", "GENERAL"), plan.job);
    }
  }

  bool transfer(const CopyPlan& plan, HostSide host, Stream stream) override {
    const std::optional<DriverRectangle> rectangle = find_rectangle(plan);
    if (!rectangle) return false;
    const auto& [region, from, to] = *rectangle;
    const cl::CommandQueue queue = session_.queue(stream);
    const cl_int status =
        host == HostSide::kSource
            ? queue.enqueueWriteBufferRect(target_of(plan), CL_TRUE, to.origin, from.origin, region,
                                           to.row, to.slice, from.row, from.slice, plan.source)
            : queue.enqueueReadBufferRect(source_of(plan), CL_TRUE, from.origin, to.origin, region,
                                          from.row, from.slice, to.row, to.slice, plan.target);
    // A blocking write promises only that the source has been read.
    check(queue.finish(), "finish copying a rectangle");
    return is_accepted(status);
  }

  bool can_transfer(const CopyPlan& plan) override { return find_rectangle(plan).has_value(); }

 private:
  template <class... Arguments>
  void launch(Kernel& kernel, const cl::CommandQueue& queue, std::int64_t count,
              const Arguments&... arguments) const {
    const int items = std::min({kMostItems, session_.properties().most_items, kernel.most_items()});
    kernel.launch(queue, round_up(count, items), items, arguments...);
  }

  cl::Buffer target_of(const CopyPlan& plan) const {
    return session_.buffer({.base = plan.target, .bytes = target_end(plan.job)}, "the target");
  }

  cl::Buffer source_of(const CopyPlan& plan) const {
    return session_.buffer({.base = plan.source, .bytes = source_end(plan.job)}, "the source");
  }

  Kernel& find_kernel(const char* name, const std::string& macro) {
    const std::scoped_lock lock(mutex_);
    Kernel*& kernel = kernels_[macro];
    if (kernel == nullptr)
      kernel =
          &session_.kernel({name, fmt::format("#define IS_CPU {:d}\n#define {}\n{}",
                                              session_.properties().is_cpu, macro, kCopyText)});
    return *kernel;
  }

  Kernel& tile_kernel(const CopyPlan& plan) {
    return find_kernel("copy_tiles", fmt::format("TILE_BITS {}", plan.job.to.bits));
  }

  std::optional<TilesLaunch> find_tiles(const CopyPlan& plan) {
    // Tiles move whole words, and a caller's buffer may end inside one.
    const auto ends_inside_word = [](const cl::Buffer& buffer, std::int64_t end) {
      return static_cast<std::int64_t>(buffer.getInfo<CL_MEM_SIZE>()) < round_up(end, 4);
    };
    if (!plan_tiles(plan, kMostItems) || ends_inside_word(target_of(plan), target_end(plan.job)) ||
        ends_inside_word(source_of(plan), source_end(plan.job))) {
      return std::nullopt;
    }
    const Properties& device = session_.properties();
    const int most_items = std::min(device.most_items, tile_kernel(plan).most_items());
    for (int items = kMostItems; items >= kFewestTileItems; items /= 2) {
      const std::optional<TilesLaunch> tiles = plan_tiles(plan, items);
      if (items <= most_items && tiles && tiles->local_bytes < device.local_bytes) return tiles;
    }
    return std::nullopt;
  }

  Session& session_;
  std::mutex mutex_;
  /// By macro. The session finds them too, but by their whole text.
  std::map<std::string, Kernel*> kernels_;
};

}  // namespace

Copier& find_copier(int index) {
  static std::mutex mutex;
  static auto& copiers = *new std::map<int, OpenClCopier>;  // Like the sessions, never destroyed.
  const std::scoped_lock lock(mutex);
  return copiers.try_emplace(index, session_of(index)).first->second;
}

}  // namespace subtile::opencl
