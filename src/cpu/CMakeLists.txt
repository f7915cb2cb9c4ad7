target_sources(subtile_internal PRIVATE backend.cpp memory.cpp)
