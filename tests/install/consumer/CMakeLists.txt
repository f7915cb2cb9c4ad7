cmake_minimum_required(VERSION 3.25)

if(DEFINED C_SOURCE)
  project(consumer LANGUAGES C)
  find_package(subtile 0.1 REQUIRED)
  add_executable(uses_c ${C_SOURCE})
  target_link_libraries(uses_c PRIVATE subtile::subtile)
  return()
endif()

project(consumer LANGUAGES CXX)

# The headers need no more than this; the library's target raises it for itself.
set(CMAKE_CXX_STANDARD 17)
if(DEFINED REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(subtile GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(subtile)
else()
  find_package(subtile 0.1 REQUIRED)
endif()

add_executable(uses_core uses_core.cpp)
target_link_libraries(uses_core PRIVATE subtile::core)

if(NOT HEADERS_ONLY)
  add_executable(uses_library uses_library.cpp)
  target_link_libraries(uses_library PRIVATE subtile::subtile)
endif()
