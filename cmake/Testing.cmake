find_package(GTest REQUIRED)

set(SUBTILE_TEST_DATA ${PROJECT_SOURCE_DIR}/../shared/data CACHE PATH
    "Folder of outside sample files; tests that need one skip when it is missing")

# subtile_add_test(<name> SOURCES <file>... [LIBRARIES <target>...])
# One GoogleTest program, run by CTest as a whole so that devices start once.
function(subtile_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE subtile::core ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Test bodies take longer to optimise than to run.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT SUBTILE_TEST_DATA=${SUBTILE_TEST_DATA})
endfunction()
