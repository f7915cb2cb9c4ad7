target_sources(subtile_internal PRIVATE
  matmul/benchmark.cpp
  copy/block_plan.cpp
  matmul/call.cpp
  matmul/check.cpp
  convert/convert.cpp
  convert/convert_choice.cpp
  copy/copy.cpp
  copy/copy_elements.cpp
  devices.cpp
  dlpack.cpp
  matmul/gather_rows.cpp
  matmul/matmul.cpp
  matmul/operand.cpp
  copy/row_chunks.cpp
  prepare/prepare.cpp
  print.cpp
  copy/quantize.cpp
  convert/relative_error.cpp
  prepare/source.cpp
  copy/transfer.cpp
  version.cpp
  prepare/weights.cpp)
set_property(SOURCE version.cpp TARGET_DIRECTORY subtile_internal APPEND PROPERTY
  COMPILE_DEFINITIONS SUBTILE_VERSION="${PROJECT_VERSION}")
