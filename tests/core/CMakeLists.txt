subtile_add_test(core_test SOURCES array_test.cpp conversion_test.cpp number_test.cpp shape_test.cpp)
# The headers promise C++17, and their assertions are under test too.
set_target_properties(core_test PROPERTIES CXX_STANDARD 17)
target_compile_options(core_test PRIVATE -UNDEBUG)

if(SUBTILE_CUDA)
  subtile_add_test(core_device_test SOURCES device_test.cu)
  set_target_properties(core_device_test PROPERTIES CUDA_STANDARD 17)
  target_compile_options(core_device_test PRIVATE -Xcompiler=-O0)
  # On a newer card, this runs the routes of the oldest one that the build has PTX for.
  add_test(NAME core_device_test_from_ptx COMMAND core_device_test --gtest_brief=1)
  set_tests_properties(core_device_test_from_ptx PROPERTIES ENVIRONMENT CUDA_FORCE_PTX_JIT=1)
endif()
