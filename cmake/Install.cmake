# `cmake --install`, and the package that `find_package(subtile)` reads.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/subtile)

# The command finds its library wherever the two are moved together.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE library_from_command)
set_target_properties(subtile_cli PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_command})

install(TARGETS subtile_cli)
install(TARGETS subtile subtile_core EXPORT subtile-targets)
install(DIRECTORY include/subtile TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

# No target has a public dependency, so the exported targets are the whole configuration.
install(EXPORT subtile-targets NAMESPACE subtile:: FILE subtile-config.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(subtile-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/subtile-config-version.cmake DESTINATION ${package_folder})
