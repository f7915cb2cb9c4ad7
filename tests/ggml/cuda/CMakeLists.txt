add_library(llama_cuda_support STATIC session.cpp tiny_model.cpp)
target_include_directories(llama_cuda_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(llama_cuda_support PUBLIC llama::llama llama::ggml llama::ggml-base)
target_compile_definitions(llama_cuda_support
                           PRIVATE SUBTILE_LLAMA_PROGRAMS="${SUBTILE_LLAMA_BUILD}/bin")
target_compile_options(llama_cuda_support PRIVATE -O0)

subtile_add_test(llama_cuda_pass_test SOURCES pass_test.cpp
                 LIBRARIES llama_cuda_support subtile_ggml_pass)

if(SUBTILE_CUDA)
  subtile_add_test(llama_cuda_device_test SOURCES device_test.cpp models_test.cpp
                   LIBRARIES llama_cuda_support)
  target_compile_definitions(llama_cuda_device_test
                             PRIVATE SUBTILE_PLUG_IN="$<TARGET_FILE:ggml-subtile>")
  add_dependencies(llama_cuda_device_test ggml-subtile)
  set_tests_properties(llama_cuda_device_test PROPERTIES RUN_SERIAL ON)
endif()
