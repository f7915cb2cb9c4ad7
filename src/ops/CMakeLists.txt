target_sources(subtile_internal PRIVATE
  matmul/benchmark.cpp
  matmul/call.cpp
  matmul/check.cpp
  convert/activation_scales.cpp
  convert/convert.cpp
  convert/convert_choice.cpp
  convert/folder_rules.cpp
  convert/importance_file.cpp
  convert/mixture.cpp
  convert/relative_error.cpp
  convert/wide_values.cpp
  copy/copy.cpp
  copy/copy_elements.cpp
  devices.cpp
  dlpack.cpp
  matmul/gather_rows.cpp
  matmul/matmul.cpp
  matmul/moe.cpp
  matmul/operand.cpp
  copy/row_chunks.cpp
  prepare/prepare.cpp
  print.cpp
  copy/quantized.cpp
  quantize/error_feedback.cpp
  quantize/linear_algebra.cpp
  quantize/quantize.cpp
  prepare/unprepare.cpp
  prepare/source.cpp
  copy/transfer.cpp
  version.cpp
  prepare/weights.cpp)
set_property(SOURCE version.cpp TARGET_DIRECTORY subtile_internal APPEND PROPERTY
  COMPILE_DEFINITIONS SUBTILE_VERSION="${PROJECT_VERSION}")
# Only this file sees Eigen, which stays off OpenMP's threads.
get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set_source_files_properties(quantize/linear_algebra.cpp TARGET_DIRECTORY subtile_internal PROPERTIES
  COMPILE_OPTIONS "-isystem;${eigen}" COMPILE_DEFINITIONS "EIGEN_DONT_PARALLELIZE;EIGEN_MPL2_ONLY")
