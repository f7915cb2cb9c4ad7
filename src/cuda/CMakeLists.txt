# The product kernels are dealt to this many files, so that they compile side by side. Each further
# file costs some seconds of parsing headers.
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
set(kernel_files 4)
if(cores GREATER 4)
  set(kernel_files 24)
endif()
math(EXPR last_file "${kernel_files} - 1")
foreach(file RANGE ${last_file})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/kernels_${file}.cu)
  file(CONFIGURE OUTPUT ${source}
       CONTENT "#define SUBTILE_KERNEL_FILE ${file}\n#include \"cuda/gemm/kernels.cu\"\n")
  target_sources(subtile_internal PRIVATE ${source})
endforeach()

target_sources(subtile_internal PRIVATE
  backend.cpp
  context.cpp
  copy/copier.cu
  copy/dequantize.cu
  copy/quantize.cu
  dequant/dequantize.cu
  gemm/epilogue/dgrad_reduction.cu
  gemm/epilogue/finish.cu
  gemm/prologue/quantize_fp8.cu
  gemm/prologue/quantize_int8.cu
  gemm/prologue/sort_tokens.cu
  gemm/prologue/stage_x.cu
  launcher.cu
  pack/limits.cpp
  pack/packer.cu
  pack/read_back.cpp
  peak.cu
  plan/cost_model.cpp
  plan/describe_problem.cpp
  plan/launch_config.cpp
  plan/plan.cpp
  plan/planner.cpp
  prepared.cpp
  runtime.cpp)
target_compile_options(subtile_internal PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;-DSUBTILE_KERNEL_FILES=${kernel_files}>")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Until then it does not know nvcc's flag for C++20.
  target_compile_options(subtile_internal PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
endif()
# The static runtime finds the driver when it is first used, so the library loads without one.
target_link_libraries(subtile_internal PUBLIC CUDA::cudart_static)
# The quantiser and the lowering of scales must round each step as the host's do.
set_source_files_properties(copy/dequantize.cu copy/quantize.cu pack/packer.cu
  TARGET_DIRECTORY subtile_internal PROPERTIES COMPILE_OPTIONS --fmad=false)
