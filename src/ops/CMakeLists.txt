target_sources(subtile_internal PRIVATE
  copy.cpp
  devices.cpp
  matmul.cpp
  weights.cpp)
