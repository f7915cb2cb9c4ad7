target_sources(subtile_internal PRIVATE backend.cpp format.cpp tensor.cpp thread_pool.cpp)
