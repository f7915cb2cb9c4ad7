# The suite's loops over codes and outputs, which unlike test bodies are worth optimising.
add_library(conformance_support STATIC corners.cpp inputs.cpp judge.cpp plain_product.cpp
  random_product.cpp random_weights.cpp synthetic.cpp)
target_include_directories(conformance_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(conformance_support PUBLIC subtile_internal)
target_compile_options(conformance_support PRIVATE -O1)

subtile_add_test(conformance_test
  SOURCES conformance_test.cpp known_answers_test.cpp
  LIBRARIES conformance_support)

subtile_add_test(features_test
  SOURCES features_test.cpp moe_test.cpp refusals_test.cpp transposed_test.cpp weights_test.cpp
  LIBRARIES conformance_support)

subtile_add_test(calls_test SOURCES calls_test.cpp LIBRARIES subtile::subtile)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  subtile_add_test(memory_test
    SOURCES heap.cpp memory_test.cpp public_calls.cpp
    LIBRARIES conformance_support)
endif()
