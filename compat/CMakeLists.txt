# <CL/cl.hpp> for programs written against Khronos's retired header. It is installed in a folder of
# its own, so only those who link this target see it. They link their OpenCL loader themselves.
set(compat_dir ${CMAKE_INSTALL_INCLUDEDIR}/subtile/compat)

add_library(subtile_cl_compat INTERFACE)
add_library(subtile::cl_compat ALIAS subtile_cl_compat)
set_target_properties(subtile_cl_compat PROPERTIES EXPORT_NAME cl_compat)
# Not through subtile::core, whose language standard an old program should not inherit.
target_include_directories(subtile_cl_compat INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${compat_dir}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(subtile_cl_compat INTERFACE cxx_std_11)

install(TARGETS subtile_cl_compat EXPORT subtile-targets)
install(DIRECTORY CL DESTINATION ${compat_dir})
