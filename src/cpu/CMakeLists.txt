include(levels.cmake)

target_sources(subtile_internal PRIVATE
  backend.cpp layout.cpp memory.cpp packing.cpp peak.cpp planner.cpp processor.cpp product.cpp
  recipe.cpp)
subtile_add_cpu_levels(subtile_internal)
