subtile_add_test(tensor_test SOURCES tensor_test.cpp LIBRARIES subtile::subtile)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  subtile_add_test(thread_pool_test SOURCES thread_pool_test.cpp LIBRARIES subtile_internal)
  # A fault in the pool shows as a wait without end.
  set_tests_properties(thread_pool_test PROPERTIES TIMEOUT 120)
endif()
