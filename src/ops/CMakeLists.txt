target_sources(subtile_internal PRIVATE
  benchmark.cpp
  check.cpp
  convert.cpp
  convert_choice.cpp
  copy.cpp
  devices.cpp
  matmul.cpp
  quantize.cpp
  relative_error.cpp
  weights.cpp)
