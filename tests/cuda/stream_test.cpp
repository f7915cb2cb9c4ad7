// What only a card can show, beyond the conformance suite: streams, graphs and overlapped launch.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

namespace subtile {
namespace {

/// What `enqueue` puts on the stream, captured in the strictest mode.
class Graph {
 public:
  template <class Enqueue>
  Graph(cudaStream_t stream, Enqueue enqueue) : stream_(stream) {
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    enqueue();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiate(&runnable_, graph, 0), cudaSuccess);
    cudaGraphDestroy(graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { cudaGraphExecDestroy(runnable_); }

  void launch() const { EXPECT_EQ(cudaGraphLaunch(runnable_, stream_), cudaSuccess); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t runnable_ = nullptr;
};

class CudaStream : public testing::Test {
 protected:
  void SetUp() override {
    if (devices().front().kind() != DeviceKind::kCuda) GTEST_SKIP() << "no CUDA device";
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
  }
  void TearDown() override {
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  std::string download(const Tensor& tensor) const {
    const Tensor on_host = to(tensor, "cpu", {stream_});
    return {static_cast<const char*>(on_host.data()), static_cast<std::size_t>(on_host.bytes())};
  }

  cudaStream_t stream_ = nullptr;
};

// Each product reads what the one before wrote and overwrites what that one read, through the same
// workspace, so a kernel that ran ahead of its predecessor would change the result.
TEST_F(CudaStream, AnOverlappedChainInAGraphMatchesPlainLaunches) {
  constexpr std::int64_t kSize = 2048;
  const Weights weights = prepare(random({kSize, kSize}, "q4_k"), "cuda");
  for (const auto& [type, transposed] :
       {std::pair{Format("bf16"), false}, {"f32", false}, {"bf16", true}}) {
    for (const std::int64_t m : {1, 20, 300}) {
      const Tensor start = to(random({m, kSize}, type), "cuda");
      const Tensor a = empty({m, kSize}, type, "cuda");
      const Tensor b = empty({m, kSize}, type, "cuda");
      MatmulOptions options{.stream = {stream_}, .transposed = transposed};
      const auto run_chain = [&] {
        matmul(start, weights, a, options);
        for (int link = 0; link < 4; ++link) {
          matmul(a, weights, b, options);
          matmul(b, weights, a, options);
        }
      };
      for (const std::string& plan : explain(a, weights, options).plans) {
        options.plan = plan;
        options.workspace = empty({workspace_bytes(a, weights, options)}, "u8", "cuda");
        options.overlap = false;
        run_chain();
        const std::string expected = download(a);

        options.overlap = true;
        const Graph graph(stream_, [&] {
          cudaMemsetAsync(a.data(), 0xff, a.bytes(), stream_);
          run_chain();
        });
        graph.launch();
        EXPECT_TRUE(download(a) == expected) << type.name() << " m=" << m << " " << plan;
      }
    }
  }
}

// The parts of such a group run at the same time, and the short ones come last, so a product that
// waited only for its predecessor's own work would read an x that is half written.
TEST_F(CudaStream, AnOverlappedChainOfGroupsOfMixedFormatsMatchesPlainLaunches) {
  constexpr std::int64_t kSize = 4096;
  const Weights weights = group({prepare(random({kSize - 128, kSize}, "q4_k"), "cuda"),
                                 prepare(random({64, kSize}, "q6_k"), "cuda"),
                                 prepare(random({64, kSize}, "q4_0"), "cuda")});
  for (const std::int64_t m : {1, 20, 300}) {
    const Tensor start = to(random({m, kSize}, "bf16"), "cuda");
    const Tensor a = empty({m, kSize}, "bf16", "cuda");
    const Tensor b = empty({m, kSize}, "bf16", "cuda");
    const auto run_chain = [&](bool overlap) {
      const MatmulOptions options{
          .stream = {stream_}, .batch_invariant = true, .overlap = overlap, .residual = start};
      cudaMemsetAsync(a.data(), 0xff, a.bytes(), stream_);
      matmul(start, weights, a, options);
      for (int link = 0; link < 4; ++link) {
        matmul(a, weights, b, options);
        matmul(b, weights, a, options);
      }
    };
    run_chain(false);
    const std::string expected = download(a);
    const Graph graph(stream_, [&] { run_chain(true); });
    graph.launch();
    EXPECT_TRUE(download(a) == expected) << "m=" << m;
  }
}

TEST_F(CudaStream, AGraphSeesReloadedWeightsAndNewExpertIndices) {
  const Tensor x = to(random({4, 1024}, "f16"), "cuda");
  const Tensor y = empty({4, 512}, "f16", "cuda");
  std::array<std::int32_t, 4> indices = {0, 1, 1, 2};
  const Tensor experts = to(view(indices.data(), {4}, "i32"), "cuda");
  for (const Extents& shape : {Extents{512, 1024}, Extents{3, 512, 1024}}) {
    const Weights weights = prepare(random(shape, "q4_0"), "cuda");
    MatmulOptions options{.stream = {stream_}};
    if (shape.size() == 3) options.experts = experts;
    options.workspace = empty({workspace_bytes(x, weights, options)}, "u8", "cuda");
    const Graph graph(stream_, [&] { matmul(x, weights, y, options); });
    graph.launch();
    const std::string before = download(y);

    const Tensor changed = random(shape, "q4_0", 1);
    indices = {2, 0, 2, 1};
    copy(experts, view(indices.data(), {4}, "i32"));
    weights.reload(changed, {stream_});
    graph.launch();
    const std::string after = download(y);
    EXPECT_FALSE(after == before);
    EXPECT_TRUE(after == download(matmul(x, prepare(changed, "cuda"), options)));
    indices = {0, 1, 1, 2};
    copy(experts, view(indices.data(), {4}, "i32"));
  }
}

/// The first `columns` of each row have the value `first`, and the rest `value`.
Tensor filled(float value, const Extents& shape, const Format& format, std::int64_t columns = 0,
              float first = 0) {
  const Tensor result = empty(shape, format);
  std::vector<float> values(result.size());
  for (std::int64_t i = 0; i < result.size(); ++i)
    values[i] = i % shape[1] < columns ? first : value;
  copy(result, view(values.data(), shape, "f32"));
  return result;
}

TEST_F(CudaStream, AReloadThatACapturedKernelCannotHoldIsRefusedAndChangesNothing) {
  const Extents shape{64, 256};
  const Tensor wide = filled(0x1p-10F, shape, "q4_0", 32, 0x1p10F);
  for (const Format type : {"f16", "bf16"}) {
    const Tensor x = to(filled(1, {1, 256}, type, 32, 0), "cuda");
    const Tensor y = empty({1, 64}, "f32", "cuda");
    const Weights weights = prepare(filled(1, shape, "q4_0"), "cuda");
    const Graph graph(stream_, [&] { matmul(x, weights, y, {.stream = {stream_}}); });
    if (type == Format("f16")) {
      EXPECT_THROW(weights.reload(wide, {stream_}), Error);
      EXPECT_THROW(weights.reload(to(wide, "cuda"), {stream_}), Error);
    } else {
      weights.reload(wide, {stream_});
    }
    graph.launch();
    EXPECT_TRUE(download(y) ==
                download(filled(type == Format("f16") ? 224 : 224 * 0x1p-10F, {1, 64}, "f32")))
        << type.name();
  }
}

TEST_F(CudaStream, ATransposedGraphSeesWeightsReloadedAtAnotherScale) {
  const Tensor x = to(filled(1, {1, 64}, "f16"), "cuda");
  const Tensor y = empty({1, 32}, "f16", "cuda");
  const Weights weights = prepare(filled(0x1p-8F, {64, 32}, "q4_0"), "cuda");
  MatmulOptions options{.stream = {stream_}, .transposed = true};
  for (const std::string& plan : explain(x, weights, options).plans) {
    weights.reload(filled(0x1p-8F, {64, 32}, "q4_0"), {stream_});
    options.plan = plan;
    options.workspace = empty({workspace_bytes(x, weights, options)}, "u8", "cuda");
    const Graph graph(stream_, [&] { matmul(x, weights, y, options); });
    weights.reload(filled(8, {64, 32}, "q4_0"), {stream_});
    graph.launch();
    EXPECT_TRUE(download(y) == download(filled(512, {1, 32}, "f16"))) << plan;
  }
}

// A garbage collector does this at any moment.
TEST_F(CudaStream, FreeingOtherMemoryDoesNotSpoilACapture) {
  const Weights weights = prepare(random({512, 1024}, "q4_0"), "cuda");
  const Tensor x = to(random({4, 1024}, "f16"), "cuda");
  const Tensor y = empty({4, 512}, "f16", "cuda");
  std::optional<Tensor> other_tensor = empty({1 << 22}, "u8", "cuda");
  std::optional<Weights> other_weights = weights.clone();
  const Graph graph(stream_, [&] {
    other_tensor.reset();
    matmul(x, weights, y, {.stream = {stream_}});
    other_weights.reset();
  });
  graph.launch();
  const std::string replayed = download(y);
  EXPECT_TRUE(replayed == download(matmul(x, weights, {.stream = {stream_}})));
}

// Such a thread has no context, and describing x to TMA needs one.
TEST_F(CudaStream, AProductMayBeAThreadsFirstCall) {
  const Weights weights = prepare(random({512, 1024}, "q4_0"), "cuda");
  const Tensor x = to(random({300, 1024}, "f16"), "cuda");
  const Tensor y = empty({300, 512}, "f16", "cuda");
  const MatmulOptions options{.stream = {stream_}};
  const std::string expected = download(matmul(x, weights, options));
  std::async(std::launch::async, [&] { matmul(x, weights, y, options); }).get();
  EXPECT_TRUE(download(y) == expected);
}

TEST_F(CudaStream, ReachesWeightsPastFourGibibytes) {
  constexpr std::int64_t kRows = (1 << 17) + 40;
  constexpr std::int64_t kColumns = 1 << 13;
  const Tensor dense = empty({kRows, kColumns}, "f32");
  std::memset(dense.data(), 0, dense.bytes());
  static_cast<float*>(dense.data())[dense.size() - 1] = 3;
  const Weights weights = prepare(dense, "cuda");

  std::vector<std::uint16_t> twos(64 * kColumns, 0x4000);
  for (const std::int64_t m : {1, 64}) {
    const Tensor y = empty({m, kRows}, "f32", "cuda");
    matmul(to(view(twos.data(), {m, kColumns}, "bf16"), "cuda"), weights, y);
    const Tensor result = to(y, "cpu");
    EXPECT_EQ(static_cast<const float*>(result.data())[y.size() - 1], 6);
    EXPECT_EQ(static_cast<const float*>(result.data())[y.size() - 2], 0);
  }
}

TEST_F(CudaStream, RunningOutOfMemoryLeavesTheCardUsable) {
  EXPECT_THROW(empty({std::int64_t{1} << 45}, "u8", "cuda"), Error);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(download(to(view(const_cast<char*>("abc"), {3}, "u8"), "cuda")), "abc");
}

}  // namespace
}  // namespace subtile
