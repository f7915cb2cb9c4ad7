find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# The library with its internals visible, for tests. Each folder adds its sources to it.
add_library(subtile_internal STATIC)
target_include_directories(subtile_internal PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(subtile_internal PUBLIC subtile::core fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(subtile_internal PROPERTIES
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

foreach(folder formats runtime copy io cpu ops c)
  add_subdirectory(${folder})
endforeach()
if(SUBTILE_CUDA)
  add_subdirectory(cuda)
  set_property(SOURCE ops/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS SUBTILE_WITH_CUDA)
endif()
if(SUBTILE_OPENCL)
  add_subdirectory(opencl)
  set_property(SOURCE ops/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS SUBTILE_WITH_OPENCL)
endif()

add_library(subtile SHARED $<TARGET_OBJECTS:subtile_internal>)
add_library(subtile::subtile ALIAS subtile)
target_link_libraries(subtile PUBLIC subtile::core PRIVATE $<BUILD_INTERFACE:$<LINK_ONLY:subtile_internal>>)
target_compile_features(subtile PUBLIC cxx_std_20)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The library's threads and its SIGBUS handler outlive a `dlclose`, so its code must too.
target_link_options(subtile PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
# SOVERSION goes up in each release that changes the layout of a C++ type; see docs/compatibility.md.
set_target_properties(subtile PROPERTIES
  LINKER_LANGUAGE CXX LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION} SOVERSION 1)
