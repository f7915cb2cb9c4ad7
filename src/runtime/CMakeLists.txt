target_sources(subtile_internal PRIVATE
  backend.cpp
  format.cpp
  mapped_file.cpp
  out_of_memory.cpp
  tensor.cpp
  threads/cores.cpp
  threads/thread_pool.cpp
  threads/worker_pool.cpp
  views.cpp)
