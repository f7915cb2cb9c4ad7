# libggml-subtile.so, built against the headers of the llama.cpp tree in SUBTILE_LLAMA_SOURCE.

set(ggml_folder ${SUBTILE_LLAMA_SOURCE}/ggml)
if(NOT EXISTS ${ggml_folder}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "SUBTILE_LLAMA_SOURCE is ${SUBTILE_LLAMA_SOURCE}, which is no llama.cpp source tree")
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)

# What ggml_version() and ggml_commit() answer in a build of that tree.
file(STRINGS ${ggml_folder}/CMakeLists.txt ggml_version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" ggml_version "${ggml_version}")
list(JOIN ggml_version . ggml_version)
set(ggml_commit "")
if(EXISTS ${SUBTILE_LLAMA_SOURCE}/.git)
  execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${ggml_folder}
                  OUTPUT_VARIABLE ggml_commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
file(GLOB version_files ${ggml_folder}/CMakeLists.txt ${SUBTILE_LLAMA_SOURCE}/.git/index)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_files})
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS
  SUBTILE_GGML_VERSION="${ggml_version}" SUBTILE_GGML_COMMIT="${ggml_commit}")

# ggml loads a plug-in with RTLD_NOW. In a ggml that lacks one of the functions we call, the load
# would fail before the plug-in could say that it needs rebuilding. So those references are weak.
set(ggml_functions "")
foreach(header include/ggml.h include/ggml-alloc.h include/ggml-backend.h src/ggml-impl.h
               src/ggml-backend-impl.h)
  file(STRINGS ${ggml_folder}/${header} declarations REGEX GGML_API)
  string(REGEX MATCHALL "ggml_[a-z0-9_]+ *\\(" names "${declarations}")
  list(APPEND ggml_functions ${names})
endforeach()
list(TRANSFORM ggml_functions REPLACE "([a-z0-9_]+).*" "#pragma weak \\1")
list(REMOVE_ITEM ggml_functions "#pragma weak ggml_version")
list(JOIN ggml_functions "\n" pragmas)
file(CONFIGURE OUTPUT weak_ggml.h CONTENT "#pragma GCC system_header\n${pragmas}\n")
set(weak_ggml ${CMAKE_CURRENT_BINARY_DIR}/weak_ggml.h)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include '${weak_ggml}'>")

# What the devices share, and what tests of their parts link.
add_library(subtile_ggml_common STATIC file_pages.cpp log.cpp types.cpp)
target_include_directories(subtile_ggml_common PUBLIC ${PROJECT_SOURCE_DIR}/integrations)
target_include_directories(subtile_ggml_common SYSTEM PUBLIC ${ggml_folder}/include ${ggml_folder}/src)
target_link_libraries(subtile_ggml_common PUBLIC subtile::subtile fmt::fmt)

# ggml's own functions are left for the host program to provide. Linking them would bring a second
# ggml into a program that has another version.
add_library(ggml-subtile MODULE registry.cpp version.cpp
  cpu/backend.cpp cpu/buffer.cpp cpu/device.cpp cpu/matrix.cpp cpu/operators.cpp)
target_link_libraries(ggml-subtile PRIVATE subtile_ggml_common OpenMP::OpenMP_CXX)
set_target_properties(ggml-subtile PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_target_properties(ggml-subtile subtile_ggml_common PROPERTIES
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# llama::ggml-base, llama::ggml-cpu, llama::ggml and llama::llama, for tests.
if(SUBTILE_LLAMA_BUILD)
  foreach(name ggml-base ggml-cpu ggml llama)
    add_library(llama::${name} SHARED IMPORTED GLOBAL)
    set_target_properties(llama::${name} PROPERTIES
      IMPORTED_LOCATION ${SUBTILE_LLAMA_BUILD}/bin/lib${name}.so
      INTERFACE_INCLUDE_DIRECTORIES "${ggml_folder}/include;${SUBTILE_LLAMA_SOURCE}/include")
  endforeach()
endif()

add_subdirectory(cuda)
