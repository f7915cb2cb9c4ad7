find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

add_executable(subtile_cli
  bench.cpp
  bench_copy.cpp
  convert.cpp
  demo.cpp
  devices.cpp
  inputs.cpp
  inspect.cpp
  main.cpp
  matmul.cpp
  measure.cpp
  report.cpp)
target_link_libraries(subtile_cli PRIVATE subtile::subtile CLI11::CLI11 fmt::fmt)
set_target_properties(subtile_cli PROPERTIES
  OUTPUT_NAME subtile RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# All the work is done in the library, so optimising these files would only slow the build.
target_compile_options(subtile_cli PRIVATE -O0)
