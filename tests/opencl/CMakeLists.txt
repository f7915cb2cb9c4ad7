if(NOT SUBTILE_OPENCL)
  return()
endif()

subtile_add_test(opencl_test
  SOURCES kernels_test.cpp options_test.cpp plan_test.cpp session_test.cpp
  LIBRARIES conformance_support)
# To hand out a binary for the cache, PoCL compiles a kernel a second time.
set_property(TEST opencl_test APPEND PROPERTY ENVIRONMENT SUBTILE_CACHE_DIR=)

# A caller with OpenCL code of its own links the loader beside the shared library.
find_library(SUBTILE_OPENCL_LIBRARY OpenCL)
if(SUBTILE_OPENCL_LIBRARY)
  subtile_add_test(opencl_caller_test
    SOURCES caller_test.cpp
    LIBRARIES subtile::subtile ${SUBTILE_OPENCL_LIBRARY})
  target_include_directories(opencl_caller_test SYSTEM PRIVATE ${SUBTILE_OPENCL_INCLUDE_DIR})
  set_property(TEST opencl_caller_test APPEND PROPERTY ENVIRONMENT
    SUBTILE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endif()

# Empty files on the search path hide the real loader.
set(no_loader ${CMAKE_CURRENT_BINARY_DIR}/no_loader)
file(MAKE_DIRECTORY ${no_loader})
file(TOUCH ${no_loader}/libOpenCL.so ${no_loader}/libOpenCL.so.1)
add_executable(opencl_no_loader_test no_loader_test.cpp)
target_link_libraries(opencl_no_loader_test PRIVATE subtile::subtile ${CMAKE_DL_LIBS})
add_test(NAME opencl_no_loader_test COMMAND opencl_no_loader_test)
set_tests_properties(opencl_no_loader_test PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${no_loader})

add_test(NAME opencl_oclgrind_test
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under-oclgrind $<TARGET_FILE:opencl_test>
          --gtest_brief=1 --gtest_filter=Kernel*)
set_tests_properties(opencl_oclgrind_test PROPERTIES SKIP_RETURN_CODE 77)
