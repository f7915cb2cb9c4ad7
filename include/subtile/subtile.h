#ifndef SUBTILE_SUBTILE_H
#define SUBTILE_SUBTILE_H

// The compiled library, in C99. This is its stable binary interface: later versions add functions,
// constants and fields at the ends of structs, and change none. docs/c.md has the rules, and each
// call does what the C++ call of the same name does.
//
// - A call that can fail returns a status. On failure it stores NULL in any handle that it was to
//   make, and `subtile_last_error` names the cause.
// - Each handle that a call makes is the caller's to release, once, in any order: a handle keeps
//   alive all that it needs. Handles never change, so any threads may share one.
// - Devices and formats are names, such as "cuda:0" and "q4_k". A NULL device is the CPU.
// - A stream is a `cudaStream_t` or an in-order `cl_command_queue`, or NULL for the default one.
// - A struct starts with `size`. Zero all of it, and set that to its `sizeof`. Zero is the default
//   of every other field, and a NULL pointer to options takes all the defaults.

#include <stddef.h>
#include <stdint.h>

#define SUBTILE_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct subtile_tensor subtile_tensor;
typedef struct subtile_weights subtile_weights;
typedef struct subtile_model subtile_model;
struct DLManagedTensorVersioned;

// ---- Errors ----

/// One of the constants below. Treat any that is not `SUBTILE_OK` as a failure.
typedef int32_t subtile_status;
enum {
  SUBTILE_OK = 0,
  /// The arguments, a file or a device made the call fail.
  SUBTILE_ERROR = 1,
  /// The host or a device has too little memory.
  SUBTILE_OUT_OF_MEMORY = 2,
  /// A fault in the library.
  SUBTILE_INTERNAL_ERROR = 3
};

/// One line about the calling thread's last failure, or "" if it has had none. It stays until that
/// thread's next failure.
SUBTILE_C_API const char* subtile_last_error(void);

// ---- The machine. Its strings are valid until the process ends. ----

/// That of the library that is loaded, as `major.minor.patch`.
SUBTILE_C_API const char* subtile_version(void);

/// The usable devices, the fastest first. Past the last, it stores NULL and succeeds.
SUBTILE_C_API subtile_status subtile_device_at(int64_t index, const char** device);
/// The hardware, in words.
SUBTILE_C_API subtile_status subtile_device_description(const char* device, const char** text);
/// The device that works in the caller's `cl_context`, on that `cl_device_id`.
SUBTILE_C_API subtile_status subtile_opencl_device(void* context, void* id, const char** device);
/// Waits until all work on the stream is done.
SUBTILE_C_API subtile_status subtile_synchronize(const char* device, void* stream);

/// Every format with a fixed name, and one member of each family. Past the last, it stores NULL and
/// succeeds.
SUBTILE_C_API subtile_status subtile_format_at(int64_t index, const char** format);
/// The number that a tensor's last extent must be a multiple of.
SUBTILE_C_API subtile_status subtile_format_block_size(const char* format, int64_t* size);

/// The threads of the library's own pool. Zero, the default, means every usable core.
SUBTILE_C_API subtile_status subtile_set_threads(int32_t count);
/// How many threads host work uses, the caller's included.
SUBTILE_C_API subtile_status subtile_threads(int32_t* count);

/// One worker's part of the library's work.
typedef void (*subtile_work)(void* context, int32_t index);
/// Calls `work(context, index)` once for each index below `count`, on any threads and in any order,
/// and returns when all have returned.
typedef void (*subtile_run)(void* pool, int32_t count, subtile_work work, void* context);
/// Sends all later host work to `run`, which can do `threads` calls at once, or with NULL back to
/// the library's own threads. `pool` is passed on to it.
SUBTILE_C_API subtile_status subtile_set_executor(subtile_run run, void* pool, int32_t threads);

// ---- Tensors. A shape is `rank` extents, slowest dimension first. ----

#define SUBTILE_MAX_RANK 8

/// Allocates a tensor and leaves its values unset.
SUBTILE_C_API subtile_status subtile_empty(int32_t rank, const int64_t* shape, const char* format,
                                           const char* device, subtile_tensor** result);
/// Wraps the caller's memory as a dense tensor: an address, or on OpenCL a `cl_mem`. When nothing
/// uses the memory any more, `release(owner)` is called, unless it is NULL or this call failed.
SUBTILE_C_API subtile_status subtile_view(void* data, int32_t rank, const int64_t* shape,
                                          const char* format, const char* device,
                                          void (*release)(void* owner), void* owner,
                                          subtile_tensor** result);
/// Standard normal floats, or random codes under scales of ordinary size, on the CPU.
SUBTILE_C_API subtile_status subtile_random(int32_t rank, const int64_t* shape, const char* format,
                                            uint64_t seed, subtile_tensor** result);
/// Like every release, it accepts NULL.
SUBTILE_C_API void subtile_tensor_release(subtile_tensor* tensor);

// These give zero or NULL for a NULL handle. Their pointers are valid as long as the handle.
SUBTILE_C_API int32_t subtile_tensor_rank(const subtile_tensor* tensor);
SUBTILE_C_API const int64_t* subtile_tensor_shape(const subtile_tensor* tensor);
SUBTILE_C_API const char* subtile_tensor_format(const subtile_tensor* tensor);
SUBTILE_C_API const char* subtile_tensor_device(const subtile_tensor* tensor);
/// The number of values.
SUBTILE_C_API int64_t subtile_tensor_size(const subtile_tensor* tensor);
/// 1 if the values lie in row-major order, without gaps, in bytes that hold no others.
SUBTILE_C_API int32_t subtile_tensor_is_dense(const subtile_tensor* tensor);

/// The bytes that hold the values, scales included.
SUBTILE_C_API subtile_status subtile_tensor_bytes(const subtile_tensor* tensor, int64_t* bytes);
/// The first byte of a dense tensor: an address, or on OpenCL a `cl_mem`. Those of a loaded tensor
/// are read-only.
SUBTILE_C_API subtile_status subtile_tensor_data(const subtile_tensor* tensor, void** data);
/// Stores a stride in elements for each dimension.
SUBTILE_C_API subtile_status subtile_tensor_strides(const subtile_tensor* tensor, int64_t* strides);

// ---- Views, which share the tensor's storage ----

/// One index of the first dimension, such as one expert of a stack.
SUBTILE_C_API subtile_status subtile_tensor_index(const subtile_tensor* tensor, int64_t index,
                                                  subtile_tensor** result);
/// The indices `start`, `start + step`, ... that come before `stop`. They neither wrap nor clip.
SUBTILE_C_API subtile_status subtile_tensor_slice(const subtile_tensor* tensor, int32_t dimension,
                                                  int64_t start, int64_t stop, int64_t step,
                                                  subtile_tensor** result);
/// Dimension i of the result is the tensor's `order[i]`.
SUBTILE_C_API subtile_status subtile_tensor_permute(const subtile_tensor* tensor, int32_t rank,
                                                    const int32_t* order, subtile_tensor** result);
/// One extent may be -1, for whatever is left. Fails if it would take a copy.
SUBTILE_C_API subtile_status subtile_tensor_reshape(const subtile_tensor* tensor, int32_t rank,
                                                    const int64_t* shape, subtile_tensor** result);
/// Repeats values along new leading dimensions and those of extent 1.
SUBTILE_C_API subtile_status subtile_tensor_broadcast(const subtile_tensor* tensor, int32_t rank,
                                                      const int64_t* shape,
                                                      subtile_tensor** result);
/// Any view that stays within a dense tensor, counted in elements from its first.
SUBTILE_C_API subtile_status subtile_tensor_strided(const subtile_tensor* tensor, int32_t rank,
                                                    const int64_t* shape, const int64_t* strides,
                                                    int64_t offset, subtile_tensor** result);

// ---- Copies and quantising ----

/// Copies between views of one shape, of any two formats on any two devices. A copy within one
/// device is queued on the stream; any other is complete on return.
SUBTILE_C_API subtile_status subtile_copy(const subtile_tensor* target,
                                          const subtile_tensor* source, void* stream);
/// Sets every element, converting as a copy does. Queued on the stream.
SUBTILE_C_API subtile_status subtile_fill(const subtile_tensor* target, double value, void* stream);
/// The same storage if it is on `device` already, and otherwise a dense copy there.
SUBTILE_C_API subtile_status subtile_to(const subtile_tensor* tensor, const char* device,
                                        void* stream, subtile_tensor** result);
/// The same storage if it is dense, and otherwise a dense copy.
SUBTILE_C_API subtile_status subtile_dense(const subtile_tensor* tensor, void* stream,
                                           subtile_tensor** result);

/// What is known of the x that weights `[..., K]` will multiply. For a stack `[E, N, K]`, a leading
/// extent E gives each expert its own.
typedef struct subtile_quantize_options {
  size_t size;
  /// `[K]`: the mean square of each column of x, as in llama.cpp's importance matrices.
  const subtile_tensor* importance;
  /// `[K, K]`: the mean of `x·xᵀ`, for GPTQ's error feedback.
  const subtile_tensor* covariance;
} subtile_quantize_options;

/// Encodes the values in `format`, along the last dimension, on the tensor's device.
SUBTILE_C_API subtile_status subtile_quantize(const subtile_tensor* tensor, const char* format,
                                              const subtile_quantize_options* options,
                                              subtile_tensor** result);
/// The values as a dense f16, bf16 or f32 tensor on the same device.
SUBTILE_C_API subtile_status subtile_dequantize(const subtile_tensor* tensor, const char* format,
                                                subtile_tensor** result);

// ---- DLPack. This header needs no `dlpack.h`, and can be included before or after it. ----

/// Takes over a tensor of DLPack 1.x, and calls its deleter when nothing uses it any more. If this
/// fails, the tensor is still the caller's.
SUBTILE_C_API subtile_status subtile_from_dlpack(struct DLManagedTensorVersioned* managed,
                                                 subtile_tensor** result);
/// Describes a view of plain elements, and keeps its storage alive until the deleter is called.
SUBTILE_C_API subtile_status subtile_to_dlpack(const subtile_tensor* tensor,
                                               struct DLManagedTensorVersioned** result);

// ---- Files ----

typedef struct subtile_load_options {
  size_t size;
  /// 1 if a GPTQ model stores each zero point less one, 2 if it stores it as it is, and 0 to follow
  /// the model's configuration.
  int64_t gptq_version;
} subtile_load_options;

/// What a model's headers say about one tensor. The caller sets `size`, and the library the rest.
/// The pointers are valid as long as the model's handle.
typedef struct subtile_tensor_info {
  size_t size;
  const char* name;
  /// A format's name, or the file's own word for a type that is not known here.
  const char* format;
  /// Why the tensor cannot be read, or NULL if it can.
  const char* problem;
  const int64_t* shape;
  int64_t rank;
  /// What it takes in the file, scales included.
  int64_t bytes;
} subtile_tensor_info;

/// Opens a GGUF, safetensors or npy file, or a model folder, and reads only headers.
SUBTILE_C_API subtile_status subtile_load(const char* path, const subtile_load_options* options,
                                          subtile_model** result);
SUBTILE_C_API void subtile_model_release(subtile_model* model);
/// Zero for a NULL handle.
SUBTILE_C_API int64_t subtile_model_tensor_count(const subtile_model* model);
/// `index` counts the tensors in the files' order.
SUBTILE_C_API subtile_status subtile_model_tensor_info(const subtile_model* model, int64_t index,
                                                       subtile_tensor_info* info);
/// A read-only view on the CPU, which keeps its file mapped.
SUBTILE_C_API subtile_status subtile_model_tensor(const subtile_model* model, const char* name,
                                                  subtile_tensor** result);
/// A GGUF key, a safetensors `__metadata__` entry or a key of `config.json`, as JSON text that is
/// valid as long as the model's handle. If there is no such key, it stores NULL and succeeds.
SUBTILE_C_API subtile_status subtile_model_metadata(const subtile_model* model, const char* key,
                                                    const char** json);
/// Call this before running the model. It fails, naming the cause, if the checkpoint has a method,
/// setting or array that is not implemented, if it needs one of the `count` tensors that the caller
/// leaves `unused`, or if a GGUF contradicts `config`, a Transformers configuration's text or NULL.
SUBTILE_C_API subtile_status subtile_model_check(const subtile_model* model, int64_t count,
                                                 const char* const* unused, const char* config);

/// Writes tensors, unchanged, to a `.gguf`, `.safetensors` or `.npy` file, which appears whole or
/// not at all.
SUBTILE_C_API subtile_status subtile_save(const char* path, int64_t count, const char* const* names,
                                          subtile_tensor* const* tensors);

// ---- Weights: `[N, K]` or `[E, N, K]`, in the layout that one device's kernels read ----

/// Changes no value. The result is ready for every stream, and does not refer to `tensor`.
SUBTILE_C_API subtile_status subtile_prepare(const subtile_tensor* tensor, const char* device,
                                             subtile_weights** result);
/// The same for the indices from `start` up to `stop` of one dimension.
SUBTILE_C_API subtile_status subtile_prepare_shard(const subtile_tensor* tensor, const char* device,
                                                   int32_t dimension, int64_t start, int64_t stop,
                                                   subtile_weights** result);
/// The same into the caller's memory, for the device that it is on. `storage` is dense, starts on a
/// multiple of 256 bytes, and has at least `subtile_prepared_bytes`.
SUBTILE_C_API subtile_status subtile_prepare_into(const subtile_tensor* tensor,
                                                  const subtile_tensor* storage,
                                                  subtile_weights** result);
/// What weights of that shape and format take on the device.
SUBTILE_C_API subtile_status subtile_prepared_bytes(int32_t rank, const int64_t* shape,
                                                    const char* format, const char* device,
                                                    int64_t* bytes);
/// The same for one tensor, which is exact also for act-order with uneven groups.
SUBTILE_C_API subtile_status subtile_tensor_prepared_bytes(const subtile_tensor* tensor,
                                                           const char* device, int64_t* bytes);
/// Weights that differ only in N and in format, side by side along N, sharing the parts' storage.
SUBTILE_C_API subtile_status subtile_group(int64_t count, subtile_weights* const* parts,
                                           subtile_weights** result);
/// The same in storage of their own.
SUBTILE_C_API subtile_status subtile_join(int64_t count, subtile_weights* const* parts,
                                          subtile_weights** result);
SUBTILE_C_API void subtile_weights_release(subtile_weights* weights);

// These give zero or NULL for a NULL handle. Their pointers are valid as long as the handle.
SUBTILE_C_API int32_t subtile_weights_rank(const subtile_weights* weights);
SUBTILE_C_API const int64_t* subtile_weights_shape(const subtile_weights* weights);
SUBTILE_C_API const char* subtile_weights_format(const subtile_weights* weights);
SUBTILE_C_API const char* subtile_weights_device(const subtile_weights* weights);
/// The memory that they take on the device, padding included.
SUBTILE_C_API int64_t subtile_weights_bytes(const subtile_weights* weights);

/// The same weights in storage of their own.
SUBTILE_C_API subtile_status subtile_weights_clone(const subtile_weights* weights,
                                                   subtile_weights** result);
/// The indices from `start` up to `stop` of one dimension, in storage of their own.
SUBTILE_C_API subtile_status subtile_weights_slice(const subtile_weights* weights,
                                                   int32_t dimension, int64_t start, int64_t stop,
                                                   subtile_weights** result);
/// Replaces the values in place by a tensor's of the same shape and format. It waits for `stream`,
/// and no other work may be using the weights.
SUBTILE_C_API subtile_status subtile_weights_reload(const subtile_weights* weights,
                                                    const subtile_tensor* tensor, void* stream);
/// The same from weights that were prepared, sliced and joined as these were.
SUBTILE_C_API subtile_status subtile_weights_reload_from(const subtile_weights* weights,
                                                         const subtile_weights* other,
                                                         void* stream);
/// The packed tensor again, on the CPU. It waits for the device.
SUBTILE_C_API subtile_status subtile_unprepare(const subtile_weights* weights,
                                               subtile_tensor** result);
/// The values as a dense f16, bf16 or f32 tensor on their device.
SUBTILE_C_API subtile_status subtile_weights_dequantize(const subtile_weights* weights,
                                                        const char* format, void* stream,
                                                        subtile_tensor** result);
/// `rows[..., K] = W[indices[...]]`, for i32 or i64 indices. One that is out of range gives zeros.
SUBTILE_C_API subtile_status subtile_gather_rows(const subtile_weights* weights,
                                                 const subtile_tensor* indices,
                                                 const subtile_tensor* rows, void* stream);

// ---- Products ----

/// The activation quantisation that a product may use for speed.
enum { SUBTILE_ACTIVATIONS_EXACT = 0, SUBTILE_ACTIVATIONS_INT8 = 1, SUBTILE_ACTIVATIONS_FP8 = 2 };

/// What a product applies to the first half of its sums, before it multiplies them by the second.
enum {
  SUBTILE_GATE_NONE = 0,
  SUBTILE_GATE_SILU = 1,
  SUBTILE_GATE_GELU = 2,
  SUBTILE_GATE_GELU_TANH = 3
};

/// They apply in the order product, bias, gate, routing weights, residual, and y is rounded once.
typedef struct subtile_matmul_options {
  size_t size;
  void* stream;
  /// Scratch of at least `subtile_workspace_bytes`. Without it, a product allocates what it needs.
  const subtile_tensor* workspace;
  /// f16, bf16 or f32, with one value for each sum, and `[E, N]` for experts.
  const subtile_tensor* bias;
  /// For weights `[E, N, K]`: i32 or i64 indices, of x's shape without K, or that and an extent T.
  const subtile_tensor* experts;
  /// f32, of the indices' shape `[..., T]`. y is then `[..., N]`, the weighted sum over T.
  const subtile_tensor* routing_weights;
  /// Added last: dense, of y's shape, in x's format or f32. It is y itself, or lies apart from y.
  const subtile_tensor* residual;
  /// One of `subtile_plan_at`'s names, to run in place of the planner's choice.
  const char* plan;
  /// A `SUBTILE_ACTIVATIONS_` constant.
  int32_t activations;
  /// A `SUBTILE_GATE_` constant. A gate makes y half as wide.
  int32_t gate;
  /// Adds the result to y.
  int32_t accumulate;
  /// `y[..., K] = x[..., N] · W`. Not with a gate or experts.
  int32_t transposed;
  /// Makes the bits of a row of y independent of the other rows, and of how many there are.
  int32_t batch_invariant;
  /// On CUDA, turns programmatic dependent launch off.
  int32_t no_overlap;
} subtile_matmul_options;

/// `y[..., N] = x[..., K] · Wᵀ`, queued on the stream. x is any view of f16, bf16 or f32; y is
/// dense, has x's format or f32, and shares no memory with x. Given a workspace, the call does not
/// allocate, wait or compile.
SUBTILE_C_API subtile_status subtile_matmul(const subtile_tensor* x, const subtile_weights* weights,
                                            const subtile_tensor* y,
                                            const subtile_matmul_options* options);
/// The same, into a new tensor of x's format.
SUBTILE_C_API subtile_status subtile_matmul_new(const subtile_tensor* x,
                                                const subtile_weights* weights,
                                                const subtile_matmul_options* options,
                                                subtile_tensor** y);
/// The scratch that a product needs for these arguments. Often zero.
SUBTILE_C_API subtile_status subtile_workspace_bytes(const subtile_tensor* x,
                                                     const subtile_weights* weights,
                                                     const subtile_matmul_options* options,
                                                     int64_t* bytes);
/// Checks the arguments and names the plan that would run. The name is valid until the process
/// ends, and may change between releases.
SUBTILE_C_API subtile_status subtile_explain(const subtile_tensor* x,
                                             const subtile_weights* weights,
                                             const subtile_matmul_options* options,
                                             const char** kernel);
/// The same for each legal plan, the planner's choice first. Past the last, it stores NULL and
/// succeeds.
SUBTILE_C_API subtile_status subtile_plan_at(const subtile_tensor* x,
                                             const subtile_weights* weights,
                                             const subtile_matmul_options* options, int64_t index,
                                             const char** plan);

// ---- A layer of gated experts ----

typedef struct subtile_moe_options {
  size_t size;
  void* stream;
  /// Scratch of at least `subtile_moe_workspace_bytes`. Without it, the call allocates some.
  const subtile_tensor* workspace;
  /// `[E, 2 I]` and `[E, N]`, in f16, bf16 or f32.
  const subtile_tensor* gate_up_bias;
  const subtile_tensor* down_bias;
  /// Added last: dense, of y's shape, in x's format or f32. It is y itself, or lies apart from y.
  const subtile_tensor* residual;
  /// A `SUBTILE_ACTIVATIONS_` constant.
  int32_t activations;
  /// A `SUBTILE_GATE_` constant. The layer always has a gate, so zero means SiLU.
  int32_t gate;
  /// Makes the bits of a row of y independent of the other tokens, and of how many there are.
  int32_t batch_invariant;
  /// On CUDA, turns programmatic dependent launch off.
  int32_t no_overlap;
} subtile_moe_options;

/// Sends each token of `x[..., K]` through its T experts of `gate_up[E, 2 I, K]` and
/// `down[E, N, I]`, and writes their weighted sum to `y[..., N]`. The i32 or i64 `experts` and the
/// f32 `routing_weights` are `[..., T]`. Given a workspace, it does not allocate, wait or compile.
SUBTILE_C_API subtile_status subtile_moe(const subtile_tensor* x, const subtile_weights* gate_up,
                                         const subtile_weights* down, const subtile_tensor* experts,
                                         const subtile_tensor* routing_weights,
                                         const subtile_tensor* y,
                                         const subtile_moe_options* options);
/// The scratch that the layer needs for these arguments.
SUBTILE_C_API subtile_status subtile_moe_workspace_bytes(
    const subtile_tensor* x, const subtile_weights* gate_up, const subtile_weights* down,
    const subtile_tensor* experts, const subtile_tensor* routing_weights,
    const subtile_moe_options* options, int64_t* bytes);

#ifdef __cplusplus
}
#endif

#endif
