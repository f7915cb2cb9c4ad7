target_sources(subtile_internal PRIVATE
  benchmark.cpp
  block_plan.cpp
  call.cpp
  check.cpp
  convert.cpp
  convert_choice.cpp
  copy.cpp
  copy_elements.cpp
  devices.cpp
  dlpack.cpp
  matmul.cpp
  pieces.cpp
  prepare.cpp
  print.cpp
  quantize.cpp
  relative_error.cpp
  weights.cpp)
