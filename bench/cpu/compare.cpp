// Times the CPU product beside ggml (for int8 activations) and OpenBLAS (for exact ones).

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <sstream>
#include <thread>
#include <vector>

#include <subtile/benchmark.hpp>
#include <subtile/check.hpp>

#include "peer.hpp"

namespace subtile::bench {
namespace {

constexpr const char* kUsage =
    R"(usage: bench_cpu_peers [--ggml FOLDER] [--openblas LIBRARY] [OPTION VALUE]...
  --ggml      a folder with libggml-base.so and libggml-cpu*.so; compares int8 and exact activations
  --openblas  the path of OpenBLAS; compares exact activations, with dense f32 as the peer
Each peer needs only its own option. The others, with their defaults:
)";

class Options {
 public:
  Options(int count, char** arguments) {
    for (int index = 1; index < count; index += 2) {
      if (!values_.contains(arguments[index]) || index + 1 == count) throw Error(usage());
      values_[arguments[index]] = arguments[index + 1];
    }
    if (text("--ggml").empty() && text("--openblas").empty()) throw Error(usage());
    if (text("--statistic") != "median" && text("--statistic") != "mean")
      throw Error("the statistic '" + text("--statistic") + "' is neither median nor mean");
  }

  const std::string& text(const std::string& name) const { return values_.at(name); }
  int number(const std::string& name) const { return positive(text(name)); }
  std::vector<std::string> list(const std::string& name) const { return split(text(name), ','); }

  static int positive(const std::string& text) {
    int value = 0;
    std::istringstream stream(text);
    if (!(stream >> value) || !stream.eof() || value < 1)
      throw Error("'" + text + "' is not a positive number");
    return value;
  }

  static std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> items;
    std::istringstream stream(text);
    for (std::string item; std::getline(stream, item, separator);) items.push_back(item);
    return items;
  }

 private:
  std::string usage() const {
    std::string text = kUsage;
    for (const auto& [name, value] : values_) {
      if (name != "--ggml" && name != "--openblas")
        text.append("  ").append(name).append(" '").append(value).append("'\n");
    }
    return text;
  }

  std::map<std::string, std::string> values_ = {
      {"--ggml", ""},
      {"--openblas", ""},
      {"--formats", "q4_0,q4_k,q5_k,q6_k,q8_0,iq4_xs,mxfp4,q2_k,q3_k,tq2_0"},
      {"--exact-formats", "q4_0,q4_k"},
      {"--shapes", "4096x4096,14336x4096"},
      {"--rows", "1,8,512"},
      {"--threads", std::to_string(threads())},
      {"--plan", ""},
      {"--cold-mebibytes", "512"},
      {"--statistic", "median"},
      {"--rounds", "5"},
      {"--turn-milliseconds", "30"}};
};

class Ours final : public Contender {
 public:
  Ours(const Tensor& weights, int copies, const MatmulOptions& options) : options_(options) {
    copies_.push_back(prepare(weights));
    while (std::ssize(copies_) < copies) copies_.push_back(copies_.front().clone());
  }

  std::string plan(const Tensor& x) const { return explain(x, copies_.front(), options_).kernel; }

  void take_turn(const Tensor& x, const Tensor& y, const Timer& timer) override {
    timer([&] { matmul(x, copies_[turns_++ % copies_.size()], y, options_); });
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  MatmulOptions options_;
  std::vector<Weights> copies_;
  std::size_t turns_ = 0;
};

/// The microseconds of each call that fits one turn.
std::vector<double> time_turn(Contender& contender, const Tensor& x, const Tensor& y,
                              std::chrono::milliseconds length) {
  std::vector<double> times;
  contender.take_turn(x, y, [&](const std::function<void()>& multiply) {
    auto start = std::chrono::steady_clock::now();
    for (const auto deadline = start + length; start < deadline;) {
      multiply();
      const auto end = std::chrono::steady_clock::now();
      times.push_back(std::chrono::duration<double, std::micro>(end - start).count());
      start = end;
    }
  });
  return times;
}

/// The slower half, which has the first call's page faults and sleeping threads, does not count.
double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

/// For a busy machine, where the rare long calls are what matters.
double mean(std::vector<double> times) {
  return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

/// Standard normal, but with one column in 97 thirty times as large, as in real models.
Tensor with_outliers(std::int64_t m, std::int64_t k) {
  Tensor x = random({m, k}, "f32", 2);
  auto* values = static_cast<float*>(x.data());
  for (std::int64_t index = 0; index < x.size(); ++index)
    values[index] *= index % k % 97 == 0 ? 30 : 1;
  return x;
}

double error_of(Contender& contender, const Tensor& x, const Tensor& y,
                const Reference& reference) {
  contender.take_turn(x, y, [](const std::function<void()>& multiply) { multiply(); });
  return reference.check(y).error;
}

/// The table for one kind of activations.
class Comparison {
 public:
  using MakePeers = std::function<std::vector<Entry>(const Tensor& weights)>;

  Comparison(const Options& options, Activations activations)
      : options_(options),
        matmul_options_{.activations = activations, .plan = options.text("--plan")} {}

  int copies(std::int64_t bytes) const {
    const std::int64_t cold_bytes = std::int64_t{options_.number("--cold-mebibytes")} << 20;
    return static_cast<int>(std::min<std::int64_t>(1 + (cold_bytes - 1) / bytes, 1024));
  }

  void print(const std::string& peer, const std::vector<std::string>& formats,
             const MakePeers& make_peers) const {
    if (formats.empty()) return;
    for (const std::string& count : options_.list("--threads")) {
      set_threads(Options::positive(count));
      std::printf("\n%s, against %s.\n\n", Device().description().c_str(), peer.c_str());
      std::puts(
          "| format | N×K | M | plan | µs | peer | its µs | speed-up | read, GB/s | peak, GOP/s | "
          "error / "
          "peer's | with outliers |\n"
          "|---|---|--:|---|--:|---|--:|--:|--:|--:|--:|--:|");
      for (const std::string& format : formats) {
        for (const std::string& shape : options_.list("--shapes"))
          print_matrix(format, shape, make_peers);
      }
    }
  }

 private:
  void print_matrix(const std::string& format, const std::string& shape,
                    const MakePeers& make_peers) const {
    const std::vector<std::string> extents = Options::split(shape, 'x');
    if (extents.size() != 2) throw Error("'" + shape + "' is not a shape such as 4096x4096");
    const Tensor weights =
        random({Options::positive(extents[0]), Options::positive(extents[1])}, format);
    Ours ours(weights, copies(weights.bytes()), matmul_options_);
    const std::vector<Entry> peers = make_peers(weights);
    if (peers.empty()) throw Error("the peer cannot multiply by " + format);
    // On a shared machine the limits drift, so each matrix gets its own.
    const Limits limits = measure_limits(Device(), "f32", matmul_options_.activations);
    for (const std::string& rows : options_.list("--rows")) {
      std::printf("| %s | %s | %s ", format.c_str(), shape.c_str(), rows.c_str());
      print_cells(weights, Options::positive(rows), ours, peers, limits);
      std::fflush(stdout);
    }
  }

  void print_cells(const Tensor& weights, std::int64_t m, Ours& ours,
                   const std::vector<Entry>& peers, const Limits& limits) const {
    const std::int64_t n = weights.shape()[0];
    const std::int64_t k = weights.shape()[1];
    const Tensor x = random({m, k}, "f32", 1);
    const Tensor y = empty({m, n}, "f32");
    // The contenders take turns, so that a slow spell of the machine falls on all of them.
    const std::chrono::milliseconds turn(options_.number("--turn-milliseconds"));
    const auto summary = options_.text("--statistic") == "mean" ? mean : median;
    double our_time = INFINITY;
    double peer_time = INFINITY;
    const Entry* rival = &peers.front();
    for (int round = 0; round < options_.number("--rounds"); ++round) {
      our_time = std::min(our_time, summary(time_turn(ours, x, y, turn)));
      for (const Entry& peer : peers) {
        const double time = summary(time_turn(*peer.contender, x, y, turn));
        if (time < peer_time) rival = &peer;
        peer_time = std::min(peer_time, time);
      }
    }
    std::printf("| %s | %.0f | %s | %.0f | %.2f | %.0f%% of %.1f | %.0f%% of %.0f ",
                ours.plan(x).c_str(), our_time, rival->name.c_str(), peer_time,
                peer_time / our_time,
                1e8 * weights.bytes() / our_time / limits.read_bytes_per_second,
                limits.read_bytes_per_second / 1e9,
                2e8 * m * n * k / our_time / limits.operations_per_second,
                limits.operations_per_second / 1e9);

    constexpr int kCheckedRows = 64;
    constexpr int kCheckedOutputs = 1024;
    const std::int64_t rows = std::min<std::int64_t>(m, kCheckedRows);
    const Tensor result = empty({rows, n}, "f32");
    for (const Tensor& input : {random({rows, k}, "f32", 1), with_outliers(rows, k)}) {
      const Reference reference(input, weights, kCheckedOutputs);
      std::printf("| %.1e / %.1e ", error_of(ours, input, result, reference),
                  error_of(*rival->contender, input, result, reference));
    }
    std::puts("|");
  }

  const Options& options_;
  MatmulOptions matmul_options_;
};

void compare(const Options& options) {
  if (!options.text("--ggml").empty()) {
    const Ggml ggml(options.text("--ggml"));
    for (const auto& [activations, formats] :
         {std::pair{Activations::kInt8, "--formats"}, {Activations::kExact, "--exact-formats"}}) {
      Comparison comparison(options, activations);
      comparison.print(ggml.name(), options.list(formats), [&](const Tensor& weights) {
        return ggml.contenders(weights, comparison.copies(weights.bytes()));
      });
    }
  }
  if (!options.text("--openblas").empty()) {
    const OpenBlas blas(options.text("--openblas"));
    Comparison comparison(options, Activations::kExact);
    comparison.print(blas.name(), options.list("--exact-formats"), [&](const Tensor& weights) {
      const Tensor dense = dequantize(weights);
      std::vector<Entry> peers;
      peers.push_back({"dense", blas.contender(dense, comparison.copies(dense.bytes()))});
      return peers;
    });
  }
}

}  // namespace
}  // namespace subtile::bench

int main(int count, char** arguments) try {
  subtile::bench::compare({count, arguments});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
