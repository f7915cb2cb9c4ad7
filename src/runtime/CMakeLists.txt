target_sources(subtile_internal PRIVATE
  backend.cpp cores.cpp format.cpp tensor.cpp thread_pool.cpp thread_team.cpp)
