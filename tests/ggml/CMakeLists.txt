set_directory_properties(PROPERTIES LABELS llama)
set(paths SUBTILE_LLAMA_PROGRAMS="${SUBTILE_LLAMA_BUILD}/bin")

subtile_add_test(llama_cpu_device_test SOURCES cpu_device_test.cpp
                 LIBRARIES llama::ggml llama::ggml-base)
target_compile_definitions(llama_cpu_device_test PRIVATE ${paths}
                           SUBTILE_PLUG_IN="$<TARGET_FILE:ggml-subtile>")
add_dependencies(llama_cpu_device_test ggml-subtile)

add_executable(llama_generate generate.cpp)
target_compile_definitions(llama_generate PRIVATE ${paths})
target_compile_options(llama_generate PRIVATE -O0)
target_link_libraries(llama_generate PRIVATE llama::llama llama::ggml llama::ggml-base)

add_subdirectory(attention)
add_subdirectory(cuda)
