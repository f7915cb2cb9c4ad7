if(SUBTILE_CUDA)
  foreach(name IN ITEMS int3_matvec memcpy_async)
    add_executable(bench_${name} ${name}.cu)
    target_link_libraries(bench_${name} PRIVATE subtile::core)
  endforeach()
  foreach(name IN ITEMS cuda_fit cuda_model cuda_plans)
    add_executable(bench_${name} ${name}.cpp)
    target_link_libraries(bench_${name} PRIVATE subtile_internal)
  endforeach()
endif()

if(SUBTILE_OPENCL)
  add_executable(bench_clblast clblast.cpp)
  target_link_libraries(bench_clblast PRIVATE subtile::subtile ${CMAKE_DL_LIBS})
endif()
add_executable(bench_quantize quantize.cpp)
target_link_libraries(bench_quantize PRIVATE subtile::subtile ${CMAKE_DL_LIBS})

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(bench_cpu_peers cpu/compare.cpp cpu/peers.cpp)
  target_link_libraries(bench_cpu_peers PRIVATE subtile::subtile ${CMAKE_DL_LIBS})
  target_compile_options(bench_cpu_peers PRIVATE -O0)  # All that it times is in libraries.
endif()

add_executable(bench_cpu_runtime cpu/runtime.cpp)
target_link_libraries(bench_cpu_runtime PRIVATE subtile_internal)

find_library(SUBTILE_OPENCL_LIBRARY OpenCL)
if(SUBTILE_OPENCL AND SUBTILE_OPENCL_LIBRARY)
  add_executable(bench_cl_overhead cl_overhead.cpp)
  target_include_directories(bench_cl_overhead SYSTEM PRIVATE ${SUBTILE_OPENCL_INCLUDE_DIR})
  target_link_libraries(bench_cl_overhead PRIVATE subtile::core ${SUBTILE_OPENCL_LIBRARY})
endif()

add_executable(bench_features features.cpp)
target_link_libraries(bench_features PRIVATE subtile::subtile)

add_executable(bench_prepare prepare.cpp)
target_link_libraries(bench_prepare PRIVATE subtile::subtile)

if(TARGET subtile_attention)
  add_executable(bench_attention attention.cu)
  target_link_libraries(bench_attention PRIVATE subtile_attention)
endif()
