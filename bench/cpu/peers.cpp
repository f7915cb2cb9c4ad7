#include "peer.hpp"

#include <glob.h>
#include <sched.h>
#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

namespace subtile::bench {
namespace {

// The two structures of ggml's C interface that are needed here. All else is opaque.
struct ContextParameters {
  std::size_t bytes;
  void* memory = nullptr;
  bool leaves_data_unallocated = true;
};

struct PoolParameters {
  bool cores[512];
  int threads;
  int priority;
  std::uint32_t polling;
  bool has_one_core_each;
  bool is_paused;
};

constexpr int kGgmlF32 = 0;
constexpr ContextParameters kContext{.bytes = 4 << 20};

/// Each build rates itself for this processor, and gives 0 if it cannot run.
Library best_build(const std::string& folder) {
  glob_t paths{};
  glob((folder + "/libggml-cpu*.so").c_str(), 0, nullptr, &paths);
  std::optional<Library> best;
  int best_score = 0;
  for (std::size_t index = 0; index < paths.gl_pathc; ++index) {
    const Library build(paths.gl_pathv[index]);
    const int score = build.has("ggml_backend_score") ? build.call<int>("ggml_backend_score") : 1;
    if (score > best_score) best = build;
    best_score = std::max(best_score, score);
  }
  globfree(&paths);
  if (!best) throw Error("no libggml-cpu*.so in " + folder + " runs on this processor");
  return *best;
}

class GgmlContender final : public Contender {
 public:
  GgmlContender(const Library& base, const Library& cpu, void* buffer_type, int type,
                const Tensor& weights, int copies)
      : base_(base),
        cpu_(cpu),
        backend_(cpu.call("ggml_backend_cpu_init")),
        context_(base.call("ggml_init", kContext)),
        copies_(copies) {
    for (void*& copy : copies_) copy = matrix(context_, type, weights);
    buffer_ = base.call("ggml_backend_alloc_ctx_tensors_from_buft", context_, buffer_type);
  }
  GgmlContender(const GgmlContender&) = delete;
  GgmlContender& operator=(const GgmlContender&) = delete;
  ~GgmlContender() override {
    free_buffer_(buffer_);
    free_context_(context_);
    free_backend_(backend_);
  }

  bool can_multiply(std::int64_t k) const {
    void* x = base_.call("ggml_new_tensor_2d", context_, kGgmlF32, k, std::int64_t{1});
    void* y = base_.call("ggml_mul_mat", context_, copies_.front(), x);
    return base_.call<bool>("ggml_backend_supports_op", backend_, y);
  }

  /// Repacking is slow, so it is done once and the result copied.
  void fill(const Tensor& weights) const {
    write(copies_.front(), weights);
    const auto bytes =
        base_.call<std::size_t>("ggml_backend_buffer_get_alloc_size", buffer_, copies_.front());
    for (std::size_t copy = 1; copy < copies_.size(); ++copy) {
      std::memcpy(data(copies_[copy]), data(copies_.front()), bytes);
    }
  }

  void take_turn(const Tensor& x, const Tensor& y, const Timer& timer) override {
    void* context = base_.call("ggml_init", kContext);
    void* input = matrix(context, kGgmlF32, x);
    // A graph for each copy, all writing to one place.
    void* output = matrix(context, kGgmlF32, y);
    void* buffer = base_.call("ggml_backend_alloc_ctx_tensors", context, backend_);
    write(input, x);
    std::vector<void*> graphs;
    for (void* copy : copies_) {
      void* product = base_.call("ggml_mul_mat", context, copy, input);
      base_.call<int>("ggml_backend_tensor_alloc", buffer, product, data(output));
      graphs.push_back(base_.call("ggml_new_graph_custom", context, std::size_t{4}, false));
      base_.call<void>("ggml_build_forward_expand", graphs.back(), product);
    }
    auto* compute = base_.find<int(void*, void*)>("ggml_backend_graph_compute");
    with_threads([&] { timer([&] { compute(backend_, graphs[turns_++ % graphs.size()]); }); });
    std::memcpy(y.data(), data(output), y.bytes());
    free_buffer_(buffer);
    free_context_(context);
  }

 private:
  void* matrix(void* context, int type, const Tensor& like) const {
    return base_.call("ggml_new_tensor_2d", context, type, like.shape()[1], like.shape()[0]);
  }
  void* data(void* tensor) const { return base_.call("ggml_get_data", tensor); }
  void write(void* target, const Tensor& source) const {
    base_.call<void>("ggml_backend_tensor_set", target, source.data(), std::size_t{0},
                     static_cast<std::size_t>(source.bytes()));
  }

  /// ggml is at its best with a standing pool and a core for each thread, the caller included.
  void with_threads(const std::function<void()>& work) const {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    PoolParameters parameters{};
    base_.call<void>("ggml_threadpool_params_init", &parameters, threads());
    for (int core = 0; core < std::ssize(parameters.cores); ++core) {
      parameters.cores[core] = CPU_ISSET(core, &allowed);
    }
    parameters.has_one_core_each = threads() == CPU_COUNT(&allowed);
    void* pool = cpu_.call("ggml_threadpool_new", &parameters);
    cpu_.call<void>("ggml_backend_cpu_set_n_threads", backend_, threads());
    cpu_.call<void>("ggml_backend_cpu_set_threadpool", backend_, pool);
    work();
    cpu_.call<void>("ggml_backend_cpu_set_threadpool", backend_, static_cast<void*>(nullptr));
    cpu_.call<void>("ggml_threadpool_free", pool);
    sched_setaffinity(0, sizeof allowed, &allowed);
  }

  const Library& base_;
  const Library& cpu_;
  void (*free_buffer_)(void*) = base_.find<void(void*)>("ggml_backend_buffer_free");
  void (*free_context_)(void*) = base_.find<void(void*)>("ggml_free");
  void (*free_backend_)(void*) = base_.find<void(void*)>("ggml_backend_free");
  void* backend_;
  void* context_;
  void* buffer_ = nullptr;
  std::vector<void*> copies_;
  std::size_t turns_ = 0;
};

class BlasContender final : public Contender {
 public:
  BlasContender(const Library& library, const std::string& prefix, const Tensor& weights,
                int copies)
      : set_threads_(library.find<void(int)>(prefix + "openblas_set_num_threads")),
        times_vector_(library.find<Gemv>(prefix + "cblas_sgemv")),
        times_matrix_(library.find<Gemm>(prefix + "cblas_sgemm")) {
    for (int index = 0; index < copies; ++index) {
      copies_.push_back(empty(weights.shape(), "f32"));
      copy(copies_.back(), weights);
    }
  }

  void take_turn(const Tensor& x, const Tensor& y, const Timer& timer) override {
    constexpr int kRowMajor = 101;
    constexpr int kAsItIs = 111;
    constexpr int kTransposed = 112;
    const int m = x.shape()[0];
    const int k = x.shape()[1];
    const int n = y.shape()[1];
    set_threads_(threads());
    timer([&] {
      void* weights = copies_[turns_++ % copies_.size()].data();
      if (m == 1)
        return times_vector_(kRowMajor, kAsItIs, n, k, 1, weights, k, x.data(), 1, 0, y.data(), 1);
      times_matrix_(kRowMajor, kAsItIs, kTransposed, m, n, k, 1, x.data(), k, weights, k, 0,
                    y.data(), n);
    });
    // Its threads spin for 2^28 cycles, and it has no call to stop them.
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
  }

 private:
  using Gemv = void(int, int, int, int, float, void*, int, void*, int, float, void*, int);
  using Gemm = void(int, int, int, int, int, int, float, void*, int, void*, int, float, void*, int);

  void (*set_threads_)(int);
  Gemv* times_vector_;
  Gemm* times_matrix_;
  std::vector<Tensor> copies_;
  std::size_t turns_ = 0;
};

}  // namespace

Ggml::Ggml(const std::string& folder)
    : base_(folder + "/libggml-base.so", RTLD_GLOBAL), cpu_(best_build(folder)) {
  using Logger = void(int level, const char* text, void* context);
  Logger* const silence = [](int, const char*, void*) {};
  base_.call<void>("ggml_log_set", silence, static_cast<void*>(nullptr));

  // The repacked and AMX layouts, where this build has them.
  void* registry = cpu_.call("ggml_backend_cpu_reg");
  void* list_layouts = base_.call("ggml_backend_reg_get_proc_address", registry,
                                  static_cast<const char*>("ggml_backend_dev_get_extra_bufts"));
  void* device = base_.call("ggml_backend_reg_dev_get", registry, std::size_t{0});
  for (void** type = reinterpret_cast<void** (*)(void*)>(list_layouts)(device); *type != nullptr;
       ++type) {
    buffer_types_.push_back(*type);
  }
  buffer_types_.push_back(base_.call("ggml_backend_cpu_buffer_type"));
}

std::string Ggml::name() const {
  return std::string("ggml ") + base_.call<const char*>("ggml_version");
}

int Ggml::type_of(const Format& format) const {
  constexpr int kTypesThroughMxfp4 = 40;
  for (int type = 0; type < kTypesThroughMxfp4; ++type) {
    const char* name = base_.call<const char*>("ggml_type_name", type);
    if (name != nullptr && strcasecmp(name, format.name().c_str()) == 0) return type;
  }
  throw Error("ggml has no type " + format.name());
}

std::vector<Entry> Ggml::contenders(const Tensor& weights, int copies) const {
  const int type = type_of(weights.format());
  std::vector<Entry> entries;
  for (void* buffer_type : buffer_types_) {
    auto contender =
        std::make_unique<GgmlContender>(base_, cpu_, buffer_type, type, weights, copies);
    if (!contender->can_multiply(weights.shape()[1])) continue;
    contender->fill(weights);
    const std::string name = base_.call<const char*>("ggml_backend_buft_name", buffer_type);
    entries.push_back({name == "CPU"          ? "plain"
                       : name == "CPU_REPACK" ? "repacked"
                                              : name,
                       std::move(contender)});
  }
  return entries;
}

OpenBlas::OpenBlas(const std::string& path)
    : library_(path), prefix_(library_.has("cblas_sgemm") ? "" : "scipy_") {}

std::string OpenBlas::name() const { return library_.call<char*>(prefix_ + "openblas_get_config"); }

std::unique_ptr<Contender> OpenBlas::contender(const Tensor& dense_weights, int copies) const {
  return std::make_unique<BlasContender>(library_, prefix_, dense_weights, copies);
}

}  // namespace subtile::bench
