add_executable(cpu_kernels_test kernels_test.cpp)
target_include_directories(cpu_kernels_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(cpu_kernels_test PRIVATE -O1)
target_link_libraries(cpu_kernels_test PRIVATE subtile_internal)
add_test(NAME cpu_kernels_test COMMAND cpu_kernels_test portable-f32 portable-int8)

subtile_add_test(cpu_product_test SOURCES operands_test.cpp product_test.cpp
                 LIBRARIES subtile_internal)

# The portable level is built like the rest of the library, so it may share code.
get_property(levels GLOBAL PROPERTY SUBTILE_CPU_LEVELS)
list(REMOVE_ITEM levels portable)
foreach(level IN LISTS levels)
  add_test(NAME cpu_${level}_symbols
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLEVEL=${level}
                   "-DOBJECTS=$<TARGET_OBJECTS:subtile_cpu_${level}>"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
endforeach()
