set(sources
  checkpoints/check.cpp
  checkpoints/read/annotated.cpp
  checkpoints/read/assemble.cpp
  checkpoints/read/bitsandbytes.cpp
  checkpoints/read/compressed_tensors.cpp
  checkpoints/read/config.cpp
  checkpoints/read/gguf_scales.cpp
  checkpoints/read/gguf_settings.cpp
  checkpoints/read/gptq.cpp
  checkpoints/read/layer.cpp
  checkpoints/read/mlx.cpp
  checkpoints/read/scaled.cpp
  checkpoints/read/settings.cpp
  checkpoints/read/vocabulary.cpp
  checkpoints/write/bitsandbytes.cpp
  checkpoints/write/compressed_tensors.cpp
  checkpoints/write/folder_writer.cpp
  checkpoints/write/plain_layers.cpp
  containers/gguf_reader.cpp
  containers/gguf_writer.cpp
  containers/imatrix.cpp
  containers/npy.cpp
  containers/safetensors.cpp
  containers/stored_array.cpp
  deferred_signals.cpp
  input_file.cpp
  json.cpp
  load.cpp
  model.cpp
  model_files.cpp
  output_file.cpp
  output_folder.cpp
  save.cpp
  text.cpp)
target_sources(subtile_internal PRIVATE ${sources})
target_include_directories(subtile_internal SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})

# Nothing here touches each weight, and higher levels only make this folder slower to build.
set_property(SOURCE ${sources} TARGET_DIRECTORY subtile_internal APPEND PROPERTY COMPILE_OPTIONS
  $<$<NOT:$<CONFIG:Debug>>:-O1>)
