subtile_add_test(ptx_test SOURCES scalar_test.cpp)
set_target_properties(ptx_test PROPERTIES CXX_STANDARD 17)

if(SUBTILE_CUDA)
  subtile_add_test(ptx_device_test SOURCES device_test.cu)
  set_target_properties(ptx_device_test PROPERTIES CUDA_STANDARD 17)
  target_compile_options(ptx_device_test PRIVATE -Xcompiler=-O1)
endif()
