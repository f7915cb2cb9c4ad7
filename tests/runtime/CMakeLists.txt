subtile_add_test(tensor_test SOURCES tensor_test.cpp LIBRARIES subtile::subtile)
target_include_directories(tensor_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

subtile_add_test(view_copy_test SOURCES copy_test.cpp copy_quantized_test.cpp
  LIBRARIES copy_support conformance_support)
# The loops over elements, which unlike test bodies are worth optimising.
add_library(copy_support STATIC copy_reference.cpp copy_trial.cpp)
target_include_directories(copy_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(copy_support PUBLIC subtile_internal)
target_compile_options(copy_support PRIVATE -O1)

if(SUBTILE_OPENCL)
  add_test(NAME view_copy_oclgrind_test
    COMMAND ${PROJECT_SOURCE_DIR}/tests/opencl/under-oclgrind $<TARGET_FILE:view_copy_test>
            --gtest_brief=1 --gtest_filter=*.EachKernelTakesASmallCase/opencl*)
  set_tests_properties(view_copy_oclgrind_test PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_library(dlpack_exports MODULE dlpack_exports.cpp)
target_link_libraries(dlpack_exports PRIVATE subtile::subtile)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  subtile_add_test(thread_pool_test SOURCES thread_pool_test.cpp LIBRARIES subtile_internal)
  # A fault in the pool shows as a wait without end.
  set_tests_properties(thread_pool_test PROPERTIES TIMEOUT 120)
endif()
