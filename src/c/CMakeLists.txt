target_sources(subtile_internal PRIVATE machine.cpp tensors.cpp weights.cpp)
