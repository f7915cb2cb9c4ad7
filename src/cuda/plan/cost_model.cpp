#include "cuda/plan/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "cuda/gemm/mainloop/dgrad_memory.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"

namespace subtile::cuda {
namespace {

constexpr int kWarpSchedulers = 4;
// Shares of the nominal rates: of memory when it is only read, of memory when it is written too,
// and of the tensor cores under `mma.sync`.
constexpr double kReadRate = 0.96;
constexpr double kCopyRate = 0.75;
constexpr double kMmaRate = 0.65;

/// About how many instructions a warp takes for one slice, as counted in the compiled mainloops.
double slice_instructions(const GemmProblem& problem, const Config& config) {
  constexpr double kLeast = 140;
  const Decoder& decoder = kDecoders[problem.decoder];
  const Layout& layout = problem.geometry.layout;
  if (config.mainloop == Mainloop::kWgmmaA8 || layout.bits > 8) return kLeast;
  const bool shuffles_offsets =
      decoder.is_fixed ? layout.offsets != Offsets::kNone : layout.values == Values::kInteger;
  const bool is_fp8 = config.mainloop == Mainloop::kWgmmaFp8;
  const int second_step = (decoder.is_one_step() && !is_fp8 ? 0 : 30) + (is_fp8 ? 32 : 0);
  const int reading_layout = decoder.is_fixed ? 0 : 25;
  const int shuffles = config.mainloop == Mainloop::kLdg ? 0 : shuffles_offsets ? 2 : 1;
  const int groups = ((shuffles_offsets ? 5 : 3) + shuffles) << decoder.layout.groups_shift;
  const int minimums = layout.offsets == Offsets::kMinimums ? 20 : 0;
  const int second_plane = high_plane(layout.bits).width == 0 ? 0 : layout.bits == 3 ? 24 : 48;
  const int table_in_registers =
      layout.values == Values::kTable && config.table_bytes(layout) == 0 ? 200 : 0;
  const int codewords =
      layout.values != Values::kCodebook ? 0
      : config.mainloop == Mainloop::kLdg
          ? (layout.codewords.sign_bytes != 0 ? 50 + 20 * layout.codewords.parts : 0)
          : 100;
  const int copies = config.mainloop == Mainloop::kLdg ? 20 : 0;
  const int scaling = config.mainloop != Mainloop::kWgmmaBf16x3
                          ? 0
                          : (minimums != 0 ? 68 : 32) * kStepsInSlice / run_steps(decoder);
  return kLeast - copies + codewords + scaling + second_step + reading_layout + groups + minimums +
         second_plane + table_in_registers;
}

/// Limits that are close to each other also hinder each other.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// One launch of a mainloop. Times are in clocks.
class Estimate {
 public:
  Estimate(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device,
           const Costs& costs)
      : plan_(plan), problem_(problem), device_(device), costs_(costs) {
    // The blocks that are launched for the worst routing of tokens and get none end at once.
    launch_.grid.token_tiles = static_cast<int>(std::ceil(launch_.busy_token_tiles));
    place_blocks();
  }

  double total() const {
    const double issuing = issue();
    const double mainloop = soft_maximum(
        {memory(), issuing, waves_ * launch_.k_iterations * iteration(), pipeline(issuing)});
    return start() + mainloop * stalls() + end(mainloop);
  }

 private:
  void place_blocks() {
    blocks_ = static_cast<double>(launch_.blocks());
    const double room = launch_.resident_blocks;
    const double even = blocks_on_busiest(launch_.blocks(), plan_, device_);
    waves_ = std::ceil(even / room);
    if (launch_.block.prefetches_weights) {
      const double taken = block_share() * blocks_ / device_.multiprocessors;
      early_ = 1 / (1 + std::pow(taken / costs_.room, 12));  // A step, but smooth enough to fit.
    }
    busiest_ = even + crowding(even, std::max(room - even, 0.0));
  }

  /// The share of a multiprocessor's registers or of its shared memory that a block takes,
  /// whichever is larger.
  double block_share() const {
    const int bytes = launch_.shared_bytes + kBarrierBytes + kReservedBytes;
    const int registers = config_.registers(kDecoders[problem_.decoder], device_.has_wgmma);
    return std::max(1.0 * bytes / device_.shared_bytes,
                    1.0 * launch_.threads * registers / kRegistersInMultiprocessor);
  }

  /// The blocks that the busiest multiprocessor gets beyond an even share, with room for `spare`.
  double crowding(double even, double spare) const {
    if (has_large_clusters()) return costs_.cluster_crowding * std::min(spare, even);
    // A kernel that follows itself with one block on each multiprocessor frees them all together.
    if (!problem_.uses_pdl || (even == 1 && !problem_.is_in_layer)) return 0;
    const double rate = problem_.is_in_layer   ? costs_.layer_crowding
                        : config_.uses_wgmma() ? costs_.wgmma_crowding
                                               : costs_.mma_crowding;
    return std::min(spare, rate * std::sqrt(spare * blocks_ / device_.multiprocessors));
  }

  bool is_ldg() const { return config_.mainloop == Mainloop::kLdg; }
  bool has_large_clusters() const { return plan_.split_k > 2 && !config_.is_dgrad(); }
  double clocks(double microseconds) const { return microseconds * device_.clocks_per_microsecond; }
  double moving(double bytes) const { return clocks(bytes / device_.bytes_per_microsecond); }
  int slices() const { return launch_.cta_rows / Step::kH; }

  double weight_bytes() const {
    return likely_experts(problem_) * problem_.glu_halves *
           static_cast<double>(problem_.geometry.bytes());
  }

  /// The time that memory takes to fill every stage once.
  double in_flight() const {
    const double running =
        std::min<double>(blocks_, launch_.resident_blocks * device_.multiprocessors);
    const int stage = slices() / kSlicesInTile * problem_.geometry.layout.load_bytes();
    return moving(std::min(weight_bytes(), running * plan_.k_warps * plan_.stages * stage));
  }

  double instructions() const {
    return slice_instructions(problem_, config_) + (config_.is_dgrad() ? costs_.transpose : 0);
  }

  /// The time that all of a multiprocessor's tensor cores take for one slice.
  double products() const {
    const double fmas = 1.0 * Step::kH * Tile::kC * config_.tokens * config_.x_parts();
    const double time = fmas / device_.tensor_fmas_per_clock /
                        (config_.uses_wgmma() ? costs_.wgmma_rate : kMmaRate);
    // Scaling each tile's sums takes most of what 8-bit products save, and decoding takes the rest.
    const bool is_faster =
        config_.mainloop == Mainloop::kWgmmaA8 && problem_.geometry.layout.bits == 8;
    if (config_.mainloop == Mainloop::kWgmmaFp8) return time * costs_.fp8_time;
    return is_faster ? time * costs_.a8_time : time;
  }

  double iteration() const {
    if (config_.uses_wgmma()) return instructions() * costs_.wgmma_instruction;
    if (is_ldg())
      return instructions() * costs_.ldg_instruction + kWarpSchedulers * products() +
             clocks(costs_.ldg_latency);
    const int loading_warps = std::min(plan_.row_warps, divide_up(launch_.x_rows, 8));
    return instructions() * costs_.mma_instruction +
           kWarpSchedulers * (products() + launch_.x_rows * costs_.x_row / loading_warps);
  }

  double memory() const {
    const double unevenness = busiest_ * device_.multiprocessors / blocks_;
    return moving(weight_bytes()) / kReadRate * std::lerp(1, unevenness, costs_.idle_bandwidth);
  }

  double issue() const {
    const bool uses_wgmma = config_.uses_wgmma();
    const double decoding = instructions() / kWarpSchedulers /
                            (uses_wgmma ? costs_.wgmma_issue
                             : is_ldg() ? costs_.ldg_issue
                                        : costs_.mma_issue);
    // `mma.sync` takes issue slots. `wgmma` runs beside decoding, and wide tiles hide nearly all of
    // it.
    const double slice = !uses_wgmma            ? decoding + products()
                         : config_.tokens >= 96 ? soft_maximum({decoding, products()})
                                                : std::hypot(decoding, products());
    const double tile =
        slices() * slice +
        (uses_wgmma ? 0 : launch_.x_rows * (is_ldg() ? costs_.ldg_x_row : costs_.x_row));
    // The k warps of an `mma.sync` block may take other matrices: a GLU's halves, or a token's
    // experts.
    const int matrices = uses_wgmma ? 1 : std::max(problem_.top_k, problem_.glu_halves);
    const double around = uses_wgmma ? 0 : plan_.row_warps * plan_.k_warps * costs_.warp;
    return busiest_ * (launch_.block_k_tiles * matrices * tile + around);
  }

  /// The factor by which a wide `mma.sync` mainloop is slower than its limits.
  double stalls() const {
    if (config_.mainloop != Mainloop::kMma || !config_.is_wide()) return 1;
    // A tile of 128 tokens has enough products between two barriers to run as fast alone.
    const bool is_alone = config_.tokens < 128 && (busiest_ < 2 || launch_.resident_blocks == 1);
    return 1 + (is_alone ? costs_.lone_block : 0) +
           (plan_.k_warps > problem_.glu_halves ? costs_.k_warps : 0);
  }

  double pipeline(double issuing) const {
    if (is_ldg()) return 0;
    const double latency =
        clocks(config_.uses_wgmma() ? costs_.tma_latency : costs_.cp_async_latency);
    const double loads = std::max(launch_.k_iterations - plan_.stages * early_, 0.0);
    const double contended = costs_.contention * issuing / waves_ / launch_.k_iterations;
    return waves_ * loads * (latency + iteration() + contended) / plan_.stages;
  }

  /// The microseconds in which a block hands on its sums, and adds those of its peers one by one.
  double stream_k() const {
    const double peers = std::ceil(blocks_ / static_cast<double>(launch_.tiles()));
    const double sums = busiest_ * slices() * config_.tokens / 8 * plan_.k_warps;
    return (config_.uses_wgmma() ? costs_.stream_k : costs_.mma_stream_k) +
           peers * (costs_.peer + sums * costs_.peer_sums / device_.clocks_per_microsecond);
  }

  double start() const {
    double microseconds = (is_ldg() ? costs_.ldg_wave : costs_.wave) +
                          (waves_ - 1) * (config_.is_gemv() ? costs_.gemv_wave : costs_.wave);
    if (plan_.stream_k != 0)
      microseconds += static_cast<double>(launch_.tiles()) / blocks_ * costs_.wave + stream_k();
    if (plan_.split_k > 1 && !config_.is_dgrad())
      microseconds += config_.is_gemv() ? costs_.gemv_cluster : costs_.cluster;
    if (kSchedulers[plan_.scheduler].sorts_tokens) microseconds += costs_.sort;
    if (kSchedulers[plan_.scheduler].has_passes)
      microseconds += waves_ * costs_.scan * divide_up(problem_.tokens, kWarpSize);
    if (config_.quantizes_x() || config_.is_dgrad()) microseconds += costs_.wave;
    if (problem_.is_in_layer && problem_.uses_pdl && is_ldg()) microseconds += costs_.carveout;
    return std::max(clocks(microseconds) - costs_.prefetch * in_flight() * early_, 0.0);
  }

  double end(double mainloop) const {
    double time = costs_.ramp * in_flight() * (1 - early_);
    if (launch_.block.prefetches_weights) time += (1 - early_) * clocks(costs_.late_start);
    if (config_.is_gemv() && problem_.uses_pdl)
      time += costs_.drift * mainloop / waves_ *
              std::max(0.0, 1 - 1.0 * kUsualPdlLead / launch_.k_iterations);
    time +=
        busiest_ * costs_.table * config_.table_bytes(problem_.geometry.layout) / PairTable::kBytes;
    if (!launch_.block.stores_directly) {
      time += busiest_ * slices() * config_.tokens / 8 * plan_.k_warps *
              (config_.uses_wgmma() ? costs_.wgmma_sums : costs_.mma_sums);
      if (waves_ > 1) time += costs_.tail * launch_.k_iterations * iteration();
    }
    // Under stream-K the token tiles are at different k, so they share no weights through L2.
    if (plan_.stream_k != 0 && weight_bytes() > static_cast<double>(device_.cache_bytes)) {
      const double shared = 1.0 * launch_.grid.stream_tiles / launch_.grid.tiles();
      time += costs_.rereading * shared * (launch_.grid.token_tiles - 1) * moving(weight_bytes());
    }
    // Quantising x reads two bytes and writes one. Dgrad's partial sums are f32.
    const double columns = problem_.geometry.columns;
    if (config_.quantizes_x()) time += moving(3 * columns * problem_.tokens);
    if (config_.is_dgrad())
      time += moving(4 * columns * plan_.split_k * std::min(problem_.tokens, kMostDgradTokens));
    return time;
  }

  const Plan& plan_;
  const GemmProblem& problem_;
  const DeviceProperties& device_;
  const Costs& costs_;
  const Config& config_ = kConfigs[plan_.config];
  LaunchConfig launch_ = launch_config(plan_, problem_, device_);
  double blocks_ = 0;
  double waves_ = 0;
  /// The blocks of the busiest multiprocessor.
  double busiest_ = 0;
  /// The share of the blocks that can start beside the previous launch.
  double early_ = 0;
};

}  // namespace

double estimate_microseconds(const Plan& plan, const GemmProblem& problem,
                             const DeviceProperties& device, const Costs& costs) {
  const GemmProblem multiplied = mainloop_problem(plan, problem);
  double time = Estimate(plan, multiplied, device, costs).total() / device.clocks_per_microsecond;
  if (kConfigs[plan.config].is_dgrad())
    time *= std::max(1.0, 1.0 * problem.tokens / kMostDgradTokens);
  if (!plan.dequantizes) return time;
  const auto bytes = static_cast<double>(problem.geometry.bytes() + multiplied.geometry.bytes());
  return time + costs.dequantize + bytes / device.bytes_per_microsecond / kCopyRate;
}

}  // namespace subtile::cuda
