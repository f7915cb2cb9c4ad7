# The folders mirror include/subtile and src.
foreach(folder IN ITEMS cl compat core cpu cuda formats io opencl ops ptx runtime tile)
  add_subdirectory(${folder})
endforeach()
if(SUBTILE_LLAMA_BUILD)
  add_subdirectory(ggml)
endif()
