subtile_add_test(tile_layout_test SOURCES layout_test.cpp)

if(SUBTILE_CUDA)
  subtile_add_test(tile_device_test SOURCES copy_test.cu matrix_test.cu stages_test.cu)
  target_compile_options(tile_device_test PRIVATE -Xcompiler=-O0)
  # The assertions are under test too, except around wgmma, which a call to one would serialise.
  set_source_files_properties(copy_test.cu stages_test.cu PROPERTIES COMPILE_OPTIONS -UNDEBUG)
endif()
