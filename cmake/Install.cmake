# `cmake --install`, what `find_package` and pkg-config read, and CPack's Debian package.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/subtile)

# The command finds its library wherever the two are moved together.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE library_from_command)
set_target_properties(subtile_cli PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_command})

install(TARGETS subtile_cli)
install(TARGETS subtile subtile_core EXPORT subtile-targets)
if(TARGET ggml-subtile)
  set_target_properties(ggml-subtile PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ggml-subtile LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/subtile TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

# No target has a public dependency, so the exported targets are the whole configuration.
install(EXPORT subtile-targets NAMESPACE subtile:: FILE subtile-config.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(subtile-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/subtile-config-version.cmake DESTINATION ${package_folder})

# Relative to its own place, so it too can be moved.
set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH prefix_from_file ${pkgconfig_folder} ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH headers_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH library_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/subtile.pc.in subtile.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/subtile.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  if(NOT CPACK_PACKAGE_CONTACT)
    set(CPACK_PACKAGE_CONTACT "The subtile authors")
  endif()
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers and the subtile command.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # Also has the package run ldconfig.
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()
