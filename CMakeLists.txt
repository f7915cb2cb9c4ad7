cmake_minimum_required(VERSION 3.25)
project(subtile VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Shaped, packed 1- to 8-bit tensors on CUDA, OpenCL and the CPU")

option(SUBTILE_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(SUBTILE_OPENCL "Build the OpenCL back end if its headers are found" ON)
option(SUBTILE_PYTHON "Build the Python package, which needs nanobind" OFF)
option(SUBTILE_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SUBTILE_INSTALL "Build the library and the command by default, and install them"
       ${PROJECT_IS_TOP_LEVEL})
option(SUBTILE_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
set(SUBTILE_LLAMA_SOURCE "" CACHE PATH "A llama.cpp source tree, to build the plug-in for it")
set(SUBTILE_LLAMA_BUILD "" CACHE PATH "A build of that tree, to test the plug-in in")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Toolchain)

add_library(subtile_core INTERFACE)
add_library(subtile::core ALIAS subtile_core)
set_target_properties(subtile_core PROPERTIES EXPORT_NAME core)
target_include_directories(subtile_core INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Inside another project, only what that links is compiled, and nothing is installed.
set(exclusion "")
if(NOT SUBTILE_INSTALL)
  set(exclusion EXCLUDE_FROM_ALL)
endif()
if(NOT SKBUILD)
  add_subdirectory(compat ${exclusion})
endif()

include(Dependencies)
if(fmt_FOUND AND RapidJSON_FOUND)
  add_subdirectory(src ${exclusion})
  if(CLI11_FOUND)
    add_subdirectory(cli ${exclusion})
  endif()
endif()
if(SUBTILE_PYTHON)
  add_subdirectory(python)
endif()
if(SUBTILE_LLAMA_SOURCE)
  add_subdirectory(integrations/ggml)
endif()
if(SUBTILE_INSTALL AND NOT SKBUILD)  # A wheel has a layout of its own.
  include(Install)
endif()

if(SUBTILE_BUILD_TESTS)
  enable_testing()
  include(Testing)
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
