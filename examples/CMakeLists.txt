add_executable(multiply multiply.cpp)
target_link_libraries(multiply PRIVATE subtile::subtile)

enable_language(C)
add_executable(multiply_c multiply.c)
target_link_libraries(multiply_c PRIVATE subtile::subtile)
# Linked as C++ only so that it gets the sanitisers' libraries where the library needs them.
set_target_properties(multiply_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)

if(SUBTILE_CUDA)
  add_executable(int3_matvec int3_matvec.cu)
  target_link_libraries(int3_matvec PRIVATE subtile::core)
  # The oldest standard that the header-only parts promise.
  set_target_properties(int3_matvec PROPERTIES CUDA_STANDARD 17)
  add_test(NAME example_int3_matvec COMMAND int3_matvec)
  set_tests_properties(example_int3_matvec PROPERTIES SKIP_RETURN_CODE 77)
endif()
