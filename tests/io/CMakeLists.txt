subtile_add_test(io_model_test SOURCES model_test.cpp LIBRARIES subtile::subtile)

add_library(io_fuzz_targets OBJECT fuzz/targets.cpp)
target_include_directories(io_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(io_fuzz_targets PUBLIC subtile_internal)
target_compile_options(io_fuzz_targets PUBLIC -O0)

# test_hostile.py runs it.
add_executable(io_mutate fuzz/mutate.cpp)
target_link_libraries(io_mutate PRIVATE io_fuzz_targets)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  foreach(parser gguf imatrix npy safetensors settings)
    add_executable(fuzz_${parser} $<TARGET_OBJECTS:io_fuzz_targets>)
    target_link_libraries(fuzz_${parser} PRIVATE subtile_internal)
    target_link_options(fuzz_${parser} PRIVATE
      -fsanitize=fuzzer LINKER:--defsym=LLVMFuzzerTestOneInput=fuzz_${parser})
  endforeach()
endif()
