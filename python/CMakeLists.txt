# The Python package. A wheel installs it; in a build folder it is importable from python/.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(subtile_python NB_SUPPRESS_WARNINGS
  bindings/capsules.cpp bindings/gil.cpp bindings/module.cpp bindings/openmp.cpp)
target_link_libraries(subtile_python PRIVATE subtile::subtile ${CMAKE_DL_LIBS})
set_target_properties(subtile_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/subtile)
target_compile_options(nanobind-static PRIVATE -w)  # Not our code.

if(SKBUILD)
  # A wheel holds no links, so the library is one file, named as its users ask for it.
  set_property(TARGET subtile PROPERTY VERSION)
  set_target_properties(subtile_python PROPERTIES INSTALL_RPATH $ORIGIN/native)
  set_target_properties(subtile_cli PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS subtile_python DESTINATION subtile)
  install(TARGETS subtile subtile_cli
          RUNTIME DESTINATION subtile/native LIBRARY DESTINATION subtile/native NAMELINK_SKIP)
else()
  file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} subtile/*.py subtile/torch)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/subtile)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
  endforeach()
endif()
