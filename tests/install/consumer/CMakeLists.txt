cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

# The headers need no more than this; the library's target raises it for itself.
set(CMAKE_CXX_STANDARD 17)
find_package(subtile 0.1 REQUIRED)

add_executable(uses_core uses_core.cpp)
target_link_libraries(uses_core PRIVATE subtile::core)

add_executable(uses_library uses_library.cpp)
target_link_libraries(uses_library PRIVATE subtile::subtile)
