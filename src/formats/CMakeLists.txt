target_sources(subtile_internal PRIVATE lowering.cpp)
