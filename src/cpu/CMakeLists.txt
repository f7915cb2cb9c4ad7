include(levels.cmake)

target_sources(subtile_internal PRIVATE
  backend.cpp group.cpp layout.cpp memory.cpp packing.cpp peak.cpp planner.cpp processor.cpp
  product.cpp read_back.cpp decode_params.cpp rows.cpp transposed_product.cpp)
subtile_add_cpu_levels(subtile_internal)

target_sources(subtile_internal PRIVATE copy/copier.cpp copy/row_mover.cpp copy/transpose.cpp)
# Without traps, loops with conditional float arithmetic can be vectorised.
set_source_files_properties(copy/row_mover.cpp TARGET_DIRECTORY subtile_internal PROPERTIES
  COMPILE_OPTIONS -fno-trapping-math)
