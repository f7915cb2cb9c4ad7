target_sources(subtile_internal PRIVATE backend.cpp tensor.cpp thread_pool.cpp)
