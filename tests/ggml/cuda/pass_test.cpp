// The pass from graphs to steps, without a card: on graphs made here, and on llama.cpp's own.

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-impl.h>
#include <gmock/gmock.h>

#include <functional>

#include "ggml/cuda/memory_check.hpp"
#include "ggml/cuda/pass/lower.hpp"
#include "ggml/cuda/session.hpp"
#include "ggml/cuda/temporary_file.hpp"
#include "ggml/cuda/tiny_model.hpp"

namespace subtile::ggml::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// The pass only passes on the address of a tensor's `Weights`.
int stand_in_for_weights;

/// The graph of a feed-forward block, laid out by ggml's allocator.
class Block : public ::testing::Test {
 protected:
  static constexpr int kWidth = 256;

  Block() {
    ggml_context* const nodes = nodes_.get();
    ggml_tensor* const scale = ggml_new_tensor_1d(weights_.get(), GGML_TYPE_F32, kWidth);
    x_ = ggml_new_tensor_2d(nodes, GGML_TYPE_F32, kWidth, 4);
    ggml_set_input(x_);
    norm_ = ggml_rms_norm(nodes, x_, 1e-5F);
    normed_ = ggml_mul(nodes, norm_, scale);
    gate_ = ggml_mul_mat(nodes, matrix(), normed_);
    up_ = ggml_mul_mat(nodes, matrix(), normed_);
    glu_ = ggml_swiglu_split(nodes, gate_, up_);
    down_ = ggml_mul_mat(nodes, matrix(), glu_);
    y_ = ggml_add(nodes, down_, x_);
    ggml_build_forward_expand(graph_, y_);
  }

  ggml_tensor* matrix() {
    ggml_tensor* tensor = ggml_new_tensor_2d(weights_.get(), GGML_TYPE_Q4_0, kWidth, kWidth);
    tensor->extra = &stand_in_for_weights;
    return tensor;
  }

  /// The program for the graph's first nodes, as the scheduler would hand them over.
  cuda::Program program_up_to(const ggml_tensor* last, std::uint64_t uid = 1) {
    if (!storage_) {
      storage_.reset(ggml_backend_alloc_ctx_tensors_from_buft(weights_.get(), host()));
      EXPECT_TRUE(ggml_gallocr_alloc_graph(allocator_.get(), graph_));
    }
    ggml_cgraph range = *graph_;
    range.n_nodes = std::find(range.nodes, range.nodes + range.n_nodes, last) - range.nodes + 1;
    range.uid = uid;
    return cuda::make_program(range);
  }

  static ggml_backend_buffer_type_t host() { return ggml_backend_cpu_buffer_type(); }

  ggml_context_ptr weights_{ggml_init({.mem_size = 1 << 16, .no_alloc = true})};
  ggml_context_ptr nodes_{ggml_init({.mem_size = 1 << 20, .no_alloc = true})};
  ggml_gallocr_ptr allocator_{ggml_gallocr_new(host())};
  ggml_backend_buffer_ptr storage_;
  ggml_cgraph* graph_ = ggml_new_graph(nodes_.get());
  ggml_tensor *x_, *norm_, *normed_, *gate_, *up_, *glu_, *down_, *y_;
};

TEST_F(Block, IsANormAndTwoProducts) {
  const cuda::Program program = program_up_to(y_);
  ASSERT_THAT(spell(program), ::testing::StartsWith("NPP"));
  const auto& first = std::get<cuda::Product>(program.steps[1]);
  EXPECT_EQ(program.values[first.parts[0].value].tensor, gate_->src[0]);
  EXPECT_EQ(program.values[first.parts[1].value].tensor, up_->src[0]);
  EXPECT_EQ(first.gate, Gate::kSilu);
  EXPECT_EQ(first.x.type, GGML_TYPE_BF16);
  EXPECT_EQ(first.y.type, GGML_TYPE_BF16);
  EXPECT_EQ(program.values[std::get<cuda::Product>(program.steps[2]).residual.value].tensor, x_);
  const MemoryCheck check(program);
  EXPECT_TRUE(check.holds(y_));
  EXPECT_FALSE(check.holds(glu_));
}

/// The same for each of the block's inner values.
class InnerValue : public Block, public ::testing::WithParamInterface<int> {
 protected:
  ggml_tensor* inner() const { return graph_->nodes[GetParam()]; }
};

TEST_P(InnerValue, IsKeptIfItIsAnOutput) {
  ggml_set_output(inner());
  const MemoryCheck check(program_up_to(y_));
  EXPECT_TRUE(check.holds(inner()));
  EXPECT_TRUE(check.holds(y_));
}

TEST_P(InnerValue, IsKeptIfAViewOfItIsAnOutput) {
  ggml_tensor* const row = ggml_view_1d(nodes_.get(), inner(), kWidth, 0);
  ggml_set_output(row);
  ggml_build_forward_expand(graph_, row);
  EXPECT_TRUE(MemoryCheck(program_up_to(row)).holds(row));
}

TEST_P(InnerValue, IsKeptForAnotherNode) {
  ggml_tensor* const reader = ggml_add(nodes_.get(), y_, ggml_sqr(nodes_.get(), inner()));
  ggml_build_forward_expand(graph_, reader);
  EXPECT_TRUE(MemoryCheck(program_up_to(reader)).holds(reader));
}

TEST_P(InnerValue, IsKeptForANodeOnAnotherDevice) {
  ggml_tensor* const flat = ggml_reshape_1d(nodes_.get(), inner(), ggml_nelements(inner()));
  ggml_build_forward_expand(graph_, ggml_sqr(nodes_.get(), flat));
  EXPECT_TRUE(MemoryCheck(program_up_to(y_)).holds(inner()));
  EXPECT_TRUE(MemoryCheck(program_up_to(flat)).holds(inner()));
}

TEST_P(InnerValue, IsKeptForACallbackWithItsSources) {
  const MemoryCheck check(program_up_to(inner(), 0));
  EXPECT_TRUE(check.holds(inner()));
  if (inner()->op == GGML_OP_MUL_MAT) {
    EXPECT_TRUE(check.holds(inner()->src[1]));
  }
}

TEST_P(InnerValue, IsKeptOutsideAComputeBuffer) {
  const ggml_backend_buffer_ptr own(ggml_backend_alloc_ctx_tensors_from_buft(nodes_.get(), host()));
  EXPECT_TRUE(MemoryCheck(program_up_to(y_)).holds(inner()));
}

INSTANTIATE_TEST_SUITE_P(Pass, InnerValue, ::testing::Range(0, 6));

TEST_F(Block, DoesNotMoveAReadPastAWriteInPlace) {
  ggml_context* const nodes = nodes_.get();
  ggml_graph_clear(graph_);
  ggml_build_forward_expand(graph_, norm_);
  ggml_build_forward_expand(graph_, ggml_scale_inplace(nodes, x_, 2));
  ggml_build_forward_expand(graph_, normed_);
  EXPECT_EQ(spell(program_up_to(normed_)), "NMM");
}

TEST_F(Block, SkipsABranchThatWasNotChosen) {
  ggml_tensor* branches[] = {ggml_sqr(nodes_.get(), y_), ggml_cumsum(nodes_.get(), y_)};
  ggml_build_forward_select(graph_, branches, 2, 0);
  EXPECT_TRUE(MemoryCheck(program_up_to(branches[1])).holds(branches[0]));
  branches[1]->flags |= GGML_TENSOR_FLAG_COMPUTE;
  EXPECT_FALSE(cuda::can_lower(*branches[1]));
  EXPECT_THROW(program_up_to(branches[1]), std::invalid_argument);
}

TEST_F(Block, AsksForTheFileLayoutOfAPreparedMatrixThatIsCut) {
  ggml_tensor* const whole = gate_->src[0];
  ggml_tensor* const half = ggml_view_2d(nodes_.get(), whole, kWidth, kWidth / 2, whole->nb[1], 0);
  ggml_tensor* const product = ggml_mul_mat(nodes_.get(), half, y_);
  ggml_build_forward_expand(graph_, product);
  EXPECT_THAT(program_up_to(y_).to_restore, ElementsAre());
  EXPECT_THAT(program_up_to(product).to_restore, ElementsAre(whole));
}

/// A device that llama.cpp takes for a card. It checks the programs that it is given, and runs
/// none.
class Recorder {
 public:
  static ggml_backend_dev_t device() { return &instance().device_; }
  static std::vector<std::string>& programs() { return instance().programs_; }

 private:
  static Recorder& instance() {
    static Recorder recorder;
    return recorder;
  }

  static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer =
        ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    ggml_backend_buffer_clear(buffer, 0);
    buffer->buft = type;
    buffer->iface.set_tensor = [](ggml_backend_buffer_t self, ggml_tensor* tensor, const void*,
                                  size_t, size_t) {
      if (self->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS && cuda::is_worth_preparing(*tensor)) {
        tensor->extra = &stand_in_for_weights;
      }
    };
    return buffer;
  }

  static ggml_status compute(ggml_backend_t, ggml_cgraph* graph) {
    const cuda::Program program = cuda::make_program(*graph);
    EXPECT_THAT(program.to_restore, ElementsAre());
    const MemoryCheck check(program);
    for (int index = 0; index < graph->n_nodes; ++index) {
      const ggml_tensor* node = graph->nodes[index];
      const int wanted = GGML_TENSOR_FLAG_OUTPUT | GGML_TENSOR_FLAG_COMPUTE;
      EXPECT_TRUE((node->flags & wanted) != wanted || check.holds(node)) << node->name;
    }
    programs().push_back(spell(program));
    return GGML_STATUS_SUCCESS;
  }

  static ggml_backend_t start(ggml_backend_dev_t self, const char*) {
    static ggml_guid guid = {1};
    return new ggml_backend{.guid = &guid,
                            .iface = {.get_name = [](ggml_backend_t) { return "recorder"; },
                                      .free = [](ggml_backend_t backend) { delete backend; },
                                      .graph_compute = compute},
                            .device = self};
  }

  ggml_backend_reg registry_ = {
      .iface = {.get_name = [](ggml_backend_reg_t) { return "recorder"; }}};
  ggml_backend_device device_ = {
      .iface = {
          .get_name = [](ggml_backend_dev_t) { return "recorder"; },
          .get_description = [](ggml_backend_dev_t) { return "recorder"; },
          .get_memory = [](ggml_backend_dev_t, size_t* free,
                           size_t* total) { *free = *total = 1 << 30; },
          .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
          .get_props = [](ggml_backend_dev_t, ggml_backend_dev_props*) {},
          .init_backend = start,
          .get_buffer_type = [](ggml_backend_dev_t) { return &instance().buffer_type_; },
          .supports_op = [](ggml_backend_dev_t,
                            const ggml_tensor* node) { return cuda::can_lower(*node); },
          .supports_buft = [](ggml_backend_dev_t self,
                              ggml_backend_buffer_type_t type) { return type->device == self; }},
      .reg = &registry_};
  ggml_backend_buffer_type buffer_type_ = {
      .iface = {.get_name = [](ggml_backend_buffer_type_t) { return "recorder"; },
                .alloc_buffer = allocate,
                .get_alignment = ggml_backend_cpu_buffer_type()->iface.get_alignment},
      .device = &device_};
  std::vector<std::string> programs_;
};

struct Architecture {
  const char* name;
  ModelShape shape;
  Settings settings;
  /// The launches of a block, as `spell` writes them.
  std::string block;
};

class Architectures : public ::testing::TestWithParam<Architecture> {};

TEST_P(Architectures, RunWhollyOnTheCardInFewLaunches) {
  const auto& [name, shape, settings, block] = GetParam();
  start_llama();
  const TemporaryFile model;
  write_model(shape, model.path);
  Session session(model.path, settings, Recorder::device());
  for (const auto& [sequences, tokens] : {std::pair(1, 1), std::pair(1, 20), std::pair(3, 1)}) {
    Recorder::programs().clear();
    session.decode(sequences, tokens);
    // The last block differs, since it drops the tokens whose logits nobody wants.
    EXPECT_THAT(Recorder::programs(), ElementsAre(HasSubstr(block + block)));
  }
}

TEST(Pass, KeepsAttentionOnTheCardWithoutTheFlashKernel) {
  start_llama();
  const TemporaryFile model;
  write_model({}, model.path);
  Session session(model.path, {.has_flash_attention = false}, Recorder::device());
  Recorder::programs().clear();
  session.decode(1, 20);
  EXPECT_THAT(Recorder::programs(), ElementsAre(HasSubstr("pSpMPNPP")));
}

TEST(Pass, LeavesARecurrentLayerToTheCpuButWritesItsState) {
  start_llama();
  const TemporaryFile model;
  write_model({.architecture = "mamba"}, model.path);
  Session session(model.path, {}, Recorder::device());
  Recorder::programs().clear();
  session.decode(1, 2);
  EXPECT_GT(Recorder::programs().size(), 1U);
}

INSTANTIATE_TEST_SUITE_P(
    Pass, Architectures,
    ::testing::Values(
        Architecture{"Llama", {}, {}, "NPHAPNPP"},
        Architecture{"Mistral3", {.architecture = "mistral3", .head_size = 96}, {}, "NPHAPNPP"},
        Architecture{"Qwen2", {.architecture = "qwen2"}, {}, "NPHAPNPP"},
        Architecture{"Qwen3", {.architecture = "qwen3"}, {}, "NPHAPNPP"},
        Architecture{"Gemma3", {.architecture = "gemma3"}, {}, "NPHAPNNPPN"},
        Architecture{"Mixtral", {.experts = 8}, {}, "NPHAPNpRPP"},
        Architecture{
            "Qwen2Moe", {.architecture = "qwen2moe", .experts = 8}, {}, "NPHAPNpRPPPpMMMPM"},
        Architecture{"Qwen3Moe", {.architecture = "qwen3moe", .experts = 8}, {}, "NPHAPNpRPP"},
        Architecture{"GptOss", {.architecture = "gpt-oss", .experts = 8}, {}, "NPHAPNpMRPMP"},
        Architecture{"F16", {.head_size = 128, .type = GGML_TYPE_F16}, {}, "NsPMHAsPMMNsPMMsPMM"},
        Architecture{
            "PackedCache", {.architecture = "qwen2"}, {.cache = GGML_TYPE_Q8_0}, "NPHAPNPP"}),
    [](const auto& named) { return named.param.name; });

}  // namespace
}  // namespace subtile::ggml::testing
