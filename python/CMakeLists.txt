# The Python package. A wheel installs it; in a build folder it is importable from python/.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# One module serves every Python from 3.11. The stable ABI of 3.11 is too small for nanobind's own
# runtime, so that comes from the package nanobind-backend.
nanobind_add_module(subtile_python NB_SUPPRESS_WARNINGS
  BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11
  bindings/capsules.cpp bindings/files.cpp bindings/gil.cpp bindings/module.cpp bindings/openmp.cpp
  bindings/products.cpp bindings/tensors.cpp bindings/weights.cpp)
target_link_libraries(subtile_python PRIVATE subtile::subtile ${CMAKE_DL_LIBS})
set_target_properties(subtile_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/subtile)

if(NOT SKBUILD)
  set(package ${CMAKE_CURRENT_BINARY_DIR}/subtile)
  # Python would prefer a module that an earlier build left for its own version.
  file(REMOVE ${package}/_core.${Python_SOABI}.so)
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/subtile CONFIGURE_DEPENDS subtile/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/subtile/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
