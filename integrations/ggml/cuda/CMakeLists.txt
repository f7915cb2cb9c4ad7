# The device for CUDA cards. Its pass from graphs to steps needs no toolkit, so it is always tested.
add_subdirectory(attention)

add_library(subtile_ggml_pass STATIC pass/fuse.cpp pass/lower.cpp pass/place.cpp pass/program.cpp)
target_link_libraries(subtile_ggml_pass PUBLIC subtile_ggml_common subtile_attention_plan)
set_target_properties(subtile_ggml_pass PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(SUBTILE_CUDA)
  target_sources(ggml-subtile PRIVATE
    backend.cpp
    buffer.cpp
    devices.cpp
    executor.cpp
    kernels/launch.cu
    launcher.cpp
    uploader.cpp)
  target_compile_definitions(ggml-subtile PRIVATE SUBTILE_GGML_CUDA)
  target_compile_options(ggml-subtile PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:-Xfatbin=-compress-all -include '${weak_ggml}'>")
  target_link_libraries(ggml-subtile PRIVATE subtile_ggml_pass subtile_attention CUDA::cudart_static)
endif()
