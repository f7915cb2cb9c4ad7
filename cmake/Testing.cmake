find_package(GTest REQUIRED)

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
endfunction()
