// The CPU device through ggml's own interface, in the ways that llama.cpp's usual load does not
// take.

#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <random>
#include <span>
#include <thread>
#include <vector>

namespace {

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

constexpr int kRows = 75;
constexpr int kColumns = 512;
constexpr int kTokens = 3;

ggml_backend_dev_t device() {
  static ggml_backend_device* const found = [] {
    ggml_backend_load_all_from_path(SUBTILE_LLAMA_PROGRAMS);
    ggml_backend_load(SUBTILE_PLUG_IN);
    return ggml_backend_dev_by_name("subtile-cpu");
  }();
  return found;
}

ggml_context_ptr make_context() {
  return ggml_context_ptr(ggml_init({.mem_size = 1 << 20, .no_alloc = true}));
}

ggml_backend_buffer_ptr allocate(const ggml_context_ptr& context) {
  return ggml_backend_buffer_ptr(ggml_backend_alloc_ctx_tensors_from_buft(
      context.get(), ggml_backend_dev_buffer_type(device())));
}

Floats random_floats(std::int64_t count, int seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

Bytes random_blocks(const ggml_tensor* tensor, int seed) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_quantize_chunk(tensor->type, random_floats(ggml_nelements(tensor), seed).data(),
                      bytes.data(), 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
  return bytes;
}

Floats values_of(ggml_type type, std::span<const std::uint8_t> bytes) {
  Floats values(bytes.size() / ggml_type_size(type) * ggml_blck_size(type));
  ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), std::ssize(values));
  return values;
}

Bytes read(const ggml_tensor* tensor) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

ggml_status compute(ggml_context* context, ggml_tensor* result, int threads = 2) {
  const ggml_backend_ptr backend(ggml_backend_dev_init(device(), nullptr));
  reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(device()), "ggml_backend_set_n_threads"))(backend.get(),
                                                                             threads);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, result);
  return ggml_backend_graph_compute(backend.get(), graph);
}

class CpuDevice : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(device(), nullptr);
    buffer = allocate(context);
  }

  void mark_as_weights() {
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  }
  void write_whole() { ggml_backend_tensor_set(matrix, blocks.data(), 0, blocks.size()); }
  bool is_in_file_layout() const {
    return std::equal(blocks.begin(), blocks.end(), static_cast<std::uint8_t*>(matrix->data));
  }

  /// The relative error of a product against `blocks`, in `double`.
  double product_error(int threads = 2, ggml_prec precision = GGML_PREC_UNDEFINED) {
    const ggml_context_ptr operands = make_context();
    ggml_tensor* x = ggml_new_tensor_2d(operands.get(), GGML_TYPE_F32, kColumns, kTokens);
    ggml_tensor* y = ggml_mul_mat(operands.get(), matrix, x);
    ggml_prec_set_src(y, precision, 1);
    const ggml_backend_buffer_ptr memory = allocate(operands);
    const Floats inputs = random_floats(kTokens * kColumns, 7);
    ggml_backend_tensor_set(x, inputs.data(), 0, ggml_nbytes(x));
    EXPECT_TRUE(ggml_backend_dev_supports_op(device(), y));
    EXPECT_EQ(compute(operands.get(), y, threads), GGML_STATUS_SUCCESS);

    const Floats weights = values_of(matrix->type, blocks);
    double error = 0;
    double size = 0;
    for (int output = 0; output < kTokens * kRows; ++output) {
      double sum = 0;
      for (int k = 0; k < kColumns; ++k) {
        sum +=
            inputs[output / kRows * kColumns + k] * double{weights[output % kRows * kColumns + k]};
      }
      error += std::pow(static_cast<float*>(y->data)[output] - sum, 2);
      size += sum * sum;
    }
    return std::sqrt(error / size);
  }

  const ggml_context_ptr context = make_context();
  ggml_tensor* const matrix = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q4_K, kColumns, kRows);
  Bytes blocks = random_blocks(matrix, 1);
  ggml_backend_buffer_ptr buffer;
};

constexpr double kInt8Bound = 2e-2;

TEST_F(CpuDevice, PreparesWeightsAsTheyArriveAndReadsThemBack) {
  mark_as_weights();
  write_whole();
  EXPECT_FALSE(ggml_backend_buffer_is_host(matrix->buffer));
  EXPECT_FALSE(is_in_file_layout());
  EXPECT_LT(product_error(), kInt8Bound);
  EXPECT_EQ(read(matrix), blocks);
}

TEST_F(CpuDevice, TakesWeightsInPiecesOfAnySizeAndOrder) {
  mark_as_weights();
  constexpr std::size_t kCut = 1001;
  ggml_backend_tensor_set(matrix, &blocks[kCut], kCut, blocks.size() - kCut);
  ggml_backend_tensor_set(matrix, blocks.data(), 0, kCut);
  EXPECT_FALSE(is_in_file_layout());
  EXPECT_LT(product_error(), kInt8Bound);
}

TEST_F(CpuDevice, ChangesPartOfPreparedWeights) {
  mark_as_weights();
  write_whole();
  const std::size_t start = 3 * matrix->nb[1];
  const std::size_t bytes = 30 * matrix->nb[1];
  std::copy_n(random_blocks(matrix, 2).begin(), bytes, &blocks[start]);
  ggml_backend_tensor_set(matrix, &blocks[start], start, bytes);
  EXPECT_LT(product_error(), kInt8Bound);
  EXPECT_EQ(read(matrix), blocks);
}

TEST_F(CpuDevice, PreparesABufferThatIsMarkedAfterItIsFilled) {
  write_whole();
  EXPECT_LT(product_error(), kInt8Bound);
  EXPECT_TRUE(is_in_file_layout());
  mark_as_weights();
  EXPECT_LT(product_error(), kInt8Bound);
  EXPECT_FALSE(is_in_file_layout());
}

TEST_F(CpuDevice, LeavesAViewOfSomeRowsToGgmlAndGivesItThoseRows) {
  mark_as_weights();
  write_whole();
  const std::size_t row_bytes = matrix->nb[1];
  ggml_tensor* rows = ggml_view_2d(context.get(), matrix, kColumns, 9, row_bytes, 40 * row_bytes);
  ASSERT_EQ(ggml_backend_view_init(rows), GGML_STATUS_SUCCESS);
  ggml_tensor* x = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, kColumns);
  EXPECT_FALSE(ggml_backend_dev_supports_op(device(), ggml_mul_mat(context.get(), rows, x)));
  EXPECT_EQ(read(rows), Bytes(&blocks[40 * row_bytes], &blocks[49 * row_bytes]));
}

TEST_F(CpuDevice, KeepsXWholeWhereTheGraphAsks) {
  mark_as_weights();
  write_whole();
  EXPECT_GT(product_error(), 1e-3);
  EXPECT_LT(product_error(2, GGML_PREC_F32), 2e-5);
}

TEST_F(CpuDevice, StartsAsManyThreadsAsItIsTold) {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  // OpenMP keeps a team for each calling thread, so a new caller begins without one.
  std::thread([&] {
    const auto before = count_threads();
    mark_as_weights();
    write_whole();
    for (const int threads : {1, 3}) {
      EXPECT_LT(product_error(threads), kInt8Bound);
      EXPECT_EQ(count_threads() - before, threads - 1);
    }
  }).join();
}

TEST_F(CpuDevice, GivesNoBufferForWeightsBeyondAnyMemory) {
  const ggml_context_ptr huge = make_context();
  ggml_new_tensor_2d(huge.get(), GGML_TYPE_Q4_K, 1 << 24, 1 << 30);
  ggml_new_tensor_1d(huge.get(), GGML_TYPE_F32, 8);
  EXPECT_EQ(allocate(huge), nullptr);
}

TEST_F(CpuDevice, ReportsAProductWhoseScratchIsBeyondAnyMemory) {
  const ggml_context_ptr huge = make_context();
  ggml_tensor* stack = ggml_new_tensor_3d(huge.get(), GGML_TYPE_Q8_0, 32, 1, 2);
  const ggml_backend_buffer_ptr memory = allocate(huge);
  // Nothing reads x or writes y, since the index for each row of x finds no room first.
  ggml_tensor* x = ggml_new_tensor_3d(huge.get(), GGML_TYPE_F32, 32, std::int64_t{1} << 50, 2);
  EXPECT_EQ(compute(huge.get(), ggml_mul_mat(huge.get(), stack, x)), GGML_STATUS_ALLOC_FAILED);
  mark_as_weights();
  write_whole();
  EXPECT_LT(product_error(), kInt8Bound);
}

}  // namespace
