# Compiles kernels/<name>.cpp with one instruction set's flags, into that level's namespace.
function(subtile_add_cpu_level target level kernels flags)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  list(TRANSFORM kernels REPLACE "(.+)" "${folder}/kernels/\\1.cpp")
  set(objects subtile_cpu_${level})
  add_library(${objects} OBJECT ${kernels})
  target_include_directories(${objects} PRIVATE ${folder}/.. ${folder}/../../include)
  target_compile_definitions(${objects} PRIVATE SUBTILE_CPU_LEVEL=${level})
  # The kernels unroll by hand, and are of no use unoptimised. Only `multiply_add` may fuse, or a
  # result would depend on the tile that it fell in.
  target_compile_options(${objects} PRIVATE -O2 -ffp-contract=off -fno-strict-aliasing ${flags})
  set_target_properties(${objects} PROPERTIES
    CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  set_property(GLOBAL APPEND PROPERTY SUBTILE_CPU_LEVELS ${level})
endfunction()

# Adds every level of the target processor. processor.cpp chooses among them at run time.
function(subtile_add_cpu_levels target)
  subtile_add_cpu_level(${target} portable "integer;real" "")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    set(family X86)
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
    subtile_add_cpu_level(${target} avx2 "integer;real" "${avx2}")
    subtile_add_cpu_level(${target} avxvnni integer "${avx2};-mavxvnni")
    subtile_add_cpu_level(${target} avx512 "integer;real" "${avx512}")
    subtile_add_cpu_level(${target} avx512bf bfloat "${avx512};-mavx512bf16")
    subtile_add_cpu_level(${target} amx bfloat "${avx512};-mavx512bf16;-mamx-tile;-mamx-bf16")
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$" AND CMAKE_SYSTEM_NAME STREQUAL Linux)
    set(family ARM)
    subtile_add_cpu_level(${target} neon "integer;real" -march=armv8.2-a+dotprod)
  else()
    return()
  endif()
  set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/processor.cpp TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_DEFINITIONS SUBTILE_CPU_${family}_LEVELS)
endfunction()
