set(sources
  checkpoints/write/folder_writer.cpp
  containers/gguf_reader.cpp
  containers/gguf_writer.cpp
  input_file.cpp
  json.cpp
  checkpoints/read/annotated.cpp
  checkpoints/read/assemble.cpp
  checkpoints/read/bitsandbytes.cpp
  checkpoints/read/compressed_tensors.cpp
  checkpoints/read/config.cpp
  checkpoints/read/gguf_settings.cpp
  checkpoints/read/gptq.cpp
  checkpoints/read/layer.cpp
  checkpoints/read/scaled.cpp
  checkpoints/read/settings.cpp
  checkpoints/read/vocabulary.cpp
  checkpoints/check.cpp
  load.cpp
  model.cpp
  model_files.cpp
  containers/npy.cpp
  output_file.cpp
  output_folder.cpp
  deferred_signals.cpp
  checkpoints/write/bitsandbytes.cpp
  checkpoints/write/compressed_tensors.cpp
  containers/safetensors.cpp
  save.cpp
  containers/stored_array.cpp
  text.cpp)
target_sources(subtile_internal PRIVATE ${sources})
target_include_directories(subtile_internal SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIRS})

# Nothing here touches each weight, and higher levels only make this folder slower to build.
set_property(SOURCE ${sources} TARGET_DIRECTORY subtile_internal APPEND PROPERTY COMPILE_OPTIONS
  $<$<NOT:$<CONFIG:Debug>>:-O1>)
