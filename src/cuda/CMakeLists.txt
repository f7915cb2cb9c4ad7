# One file for each entry of kDecoders, so that they compile side by side. Linking fails if the
# count here is too low, and compiling if it is too high.
set(last_decoder 25)
foreach(decoder RANGE ${last_decoder})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/products_${decoder}.cu)
  file(CONFIGURE OUTPUT ${source}
       CONTENT "#define SUBTILE_DECODER ${decoder}\n#include \"cuda/kernels/products.cu\"\n")
  target_sources(subtile_internal PRIVATE ${source})
endforeach()
# The same for kTransposedFiles.
foreach(file RANGE 3)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/transposed_${file}.cu)
  file(CONFIGURE OUTPUT ${source}
       CONTENT "#define SUBTILE_FILE ${file}\n#include \"cuda/transposed/kernels.cu\"\n")
  target_sources(subtile_internal PRIVATE ${source})
endforeach()

target_sources(subtile_internal PRIVATE
  backend.cpp
  copy/copier.cu
  copy/dequantize.cu
  copy/quantize.cu
  cost_model.cpp
  fitted_costs.cpp
  kernel_table.cpp
  kernels/dequantize.cu
  kernels/gate.cu
  kernels/narrow_products.cu
  kernels/narrowing.cu
  kernels/packing.cu
  kernels/peak.cu
  kernels/routing.cu
  kernels/staging.cu
  launch_product.cu
  multiplier.cpp
  packing.cpp
  plan.cpp
  planner.cpp
  prepared.cpp
  row_range.cpp
  runtime.cpp
  transposed/launch.cu
  transposed/multiplier.cpp
  transposed/planner.cpp
  transposed/totals.cu
  unpacking.cpp)
target_compile_options(subtile_internal PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Until then it does not know nvcc's flag for C++20.
  target_compile_options(subtile_internal PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
endif()
# The static runtime finds the driver when it is first used, so the library loads without one.
target_link_libraries(subtile_internal PUBLIC CUDA::cudart_static)
# The quantiser and the lowering of scales must round each step as the host's do.
set_source_files_properties(copy/dequantize.cu copy/quantize.cu kernels/packing.cu
  TARGET_DIRECTORY subtile_internal PROPERTIES COMPILE_OPTIONS --fmad=false)
