# ggml's FLASH_ATTN_EXT, written with the toolkit alone. The planner needs no CUDA.
add_library(subtile_attention_plan STATIC plan.cpp problem.cpp)
target_include_directories(subtile_attention_plan PUBLIC ..)
target_link_libraries(subtile_attention_plan PUBLIC subtile::core)
set_target_properties(subtile_attention_plan PROPERTIES CXX_VISIBILITY_PRESET hidden)

if(SUBTILE_CUDA)
  add_library(subtile_attention STATIC
    attention.cu kernels/decode.cu kernels/dequantize.cu kernels/mma_prompt.cu kernels/wgmma_prompt.cu)
  target_link_libraries(subtile_attention PUBLIC subtile_attention_plan CUDA::cudart_static)
  # CMake knows nvcc's flag for C++20 only from 3.25.2 on.
  target_compile_options(subtile_attention PUBLIC
    $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<VERSION_LESS:${CMAKE_VERSION},3.25.2>>:-std=c++20>)
  target_compile_options(subtile_attention PRIVATE -Xfatbin=-compress-all)
  set_target_properties(subtile_attention PROPERTIES CUDA_VISIBILITY_PRESET hidden)
endif()
