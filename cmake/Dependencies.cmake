# The libraries that the compiled parts need. A project that includes this one for its headers can
# do without them.
find_package(fmt QUIET)
find_package(RapidJSON QUIET)
find_package(Eigen3 3.4 QUIET NO_MODULE)
find_package(CLI11 QUIET)

if(SUBTILE_INSTALL OR SUBTILE_BUILD_TESTS OR SUBTILE_PYTHON)
  foreach(package fmt RapidJSON Eigen3 CLI11)
    if(NOT ${package}_FOUND)
      message(FATAL_ERROR "subtile needs ${package}, which was not found. On Debian and Ubuntu, "
                          "run: apt-get install libfmt-dev rapidjson-dev libeigen3-dev libcli11-dev")
    endif()
  endforeach()
elseif(NOT fmt_FOUND OR NOT RapidJSON_FOUND OR NOT Eigen3_FOUND)
  message(STATUS "subtile: no fmt, RapidJSON or Eigen, so there is no subtile::subtile, but only the headers")
endif()
