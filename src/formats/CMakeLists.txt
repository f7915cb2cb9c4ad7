set(sources
  bit_stream.cpp
  codebook.cpp
  safetensors/bitsandbytes.cpp
  elements.cpp
  quantize/feedback_search.cpp
  quantize/host.cpp
  quantize/importance.cpp
  safetensors/array_codec.cpp
  safetensors/fp4.cpp
  safetensors/fp8.cpp
  ggml/scaled.cpp
  ggml/types.cpp
  groups.cpp
  safetensors/integer_matrix.cpp
  safetensors/integers.cpp
  safetensors/layout_names.cpp
  safetensors/mlx.cpp
  lowering.cpp
  packed_codewords.cpp
  registry.cpp
  scale_array.cpp
  selection.cpp
  store.cpp
  stored_form.cpp)
target_sources(subtile_internal PRIVATE ${sources})

# No fused multiply-add, so that every machine decodes and writes the same bits. No traps and no
# errno, so that loops with square roots or conditional float arithmetic can be vectorised.
set_source_files_properties(${sources} TARGET_DIRECTORY subtile_internal PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math;-fno-math-errno")
