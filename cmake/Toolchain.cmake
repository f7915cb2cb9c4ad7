# Finds the optional toolkits and sets the flags that all of the project's own code shares.
# Afterwards SUBTILE_CUDA and SUBTILE_OPENCL say what is really built.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(SUBTILE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  # Asked first, since enabling an older compiler for sm_90a would end the configuration.
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  endif()
  if(nvcc_banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.3)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
      # Cards after Hopper compile the PTX, which has clusters and overlapped launch but no wgmma.
      set(CMAKE_CUDA_ARCHITECTURES 80-real 90a-real 90-virtual)
    endif()
    enable_language(CUDA)
    find_package(CUDAToolkit 12.3)
  endif()
  if(CUDAToolkit_FOUND)
    set(CMAKE_CUDA_STANDARD 20)
  else()
    message(STATUS "subtile: no CUDA toolkit of version 12.3 or later, so the CUDA back end is off")
    set(SUBTILE_CUDA OFF)
  endif()
endif()

if(SUBTILE_OPENCL)
  find_path(SUBTILE_OPENCL_INCLUDE_DIR CL/opencl.h)
  if(NOT SUBTILE_OPENCL_INCLUDE_DIR)
    message(STATUS "subtile: no OpenCL headers, so the OpenCL back end is off")
    set(SUBTILE_OPENCL OFF)
  endif()
endif()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(SUBTILE_WARNINGS_AS_ERRORS)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
