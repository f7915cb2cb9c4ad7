# The CPU back end and the test of its kernels alone, for a cross compiler. See ../run-aarch64.
cmake_minimum_required(VERSION 3.25)
project(subtile_cpu_cross LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror -O1)

# fmt as headers needs no library for the target. They go last, after the target's own.
find_path(FMT_FOLDER fmt/format.h PATHS /usr/include REQUIRED)
file(GLOB sources ${root}/src/cpu/*.cpp)
foreach(name runtime/backend runtime/out_of_memory runtime/threads/cores
             runtime/threads/thread_pool runtime/threads/worker_pool
             formats/codebook formats/lowering formats/packed_codewords)
  list(APPEND sources ${root}/src/${name}.cpp)
endforeach()

add_executable(cpu_kernels_test ../kernels_test.cpp ${sources})
target_include_directories(cpu_kernels_test PRIVATE ${root}/include ${root}/src ${root}/tests)
target_compile_options(cpu_kernels_test PRIVATE -idirafter ${FMT_FOLDER})
target_compile_definitions(cpu_kernels_test PRIVATE FMT_HEADER_ONLY)
target_link_options(cpu_kernels_test PRIVATE -static)
# As one file, the headers are read once.
set_target_properties(cpu_kernels_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

include(${root}/src/cpu/levels.cmake)
subtile_add_cpu_levels(cpu_kernels_test)
