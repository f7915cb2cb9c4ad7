if(NOT SUBTILE_OPENCL)
  return()
endif()
find_package(Threads REQUIRED)
find_library(SUBTILE_OPENCL_LIBRARY OpenCL)
find_file(SUBTILE_KHRONOS_BINDINGS CL/opencl.hpp HINTS ${SUBTILE_OPENCL_INCLUDE_DIR})
include_directories(SYSTEM ${SUBTILE_OPENCL_INCLUDE_DIR} windows)

function(add_skipped_test name reason)
  add_test(NAME ${name} COMMAND sh -c "echo 'skipped: ${reason}'; exit 77")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# The configuration macros, in four independent groups.
set(macros_latest)
set(macros_legacy CL_TARGET_OPENCL_VERSION=120 CL_USE_DEPRECATED_OPENCL_1_1_APIS)
set(macros_cl11 CL_TARGET_OPENCL_VERSION=110)
set(macros_cl10 CL_TARGET_OPENCL_VERSION=100)

set(macros_std)
set(macros_own __NO_STD_VECTOR __NO_STD_STRING)
set(macros_user __USE_DEV_VECTOR __USE_DEV_STRING)

set(macros_codes)
set(macros_throws __CL_ENABLE_EXCEPTIONS)
set(macros_texts __CL_ENABLE_EXCEPTIONS __CL_USER_OVERRIDE_ERROR_STRINGS)

set(macros_plain)
set(macros_extended USE_CL_DEVICE_FISSION USE_DX_INTEROP)

function(macros_of result)
  set(macros)
  foreach(choice IN LISTS ARGN)
    list(APPEND macros ${macros_${choice}})
  endforeach()
  set(${result} ${macros} PARENT_SCOPE)
endfunction()

# Every call compiles without warnings. Any two choices, from any two columns, meet in some row.
find_program(SUBTILE_g++ g++)
find_program(SUBTILE_clang++ NAMES clang++-22 clang++)
set(strict -fsyntax-only -Werror -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion
    -Wcast-qual -Wundef -I${PROJECT_SOURCE_DIR}/compat -I${PROJECT_SOURCE_DIR}/include
    -I${CMAKE_CURRENT_SOURCE_DIR}/windows -idirafter ${SUBTILE_OPENCL_INCLUDE_DIR})
foreach(row IN ITEMS
  "g++     11 latest user throws extended"
  "clang++ 11 legacy own  texts  plain"
  "clang++ 11 cl11   std  codes  extended"
  "g++     11 cl10   std  texts  extended"
  "g++     14 latest own  throws plain"
  "g++     14 legacy std  throws plain"
  "g++     14 cl11   user texts  plain"
  "clang++ 14 cl10   user codes  extended"
  "clang++ 17 latest std  codes  plain"
  "clang++ 17 legacy user texts  plain"
  "g++     17 cl11   own  codes  plain"
  "clang++ 17 cl10   std  throws extended"
  "g++     20 latest user texts  plain"
  "clang++ 20 legacy std  codes  extended"
  "g++     20 cl11   own  throws extended"
  "g++     20 cl10   own  codes  plain")
  separate_arguments(row UNIX_COMMAND ${row})
  list(JOIN row _ name)
  list(POP_FRONT row compiler standard)
  macros_of(macros ${row})
  list(TRANSFORM macros PREPEND -D)
  if(SUBTILE_${compiler})
    add_test(NAME cl_compiles_${name} COMMAND ${SUBTILE_${compiler}} -std=c++${standard} ${strict}
             ${macros} ${CMAKE_CURRENT_SOURCE_DIR}/every_call.cpp)
  else()
    add_skipped_test(cl_compiles_${name} "${compiler} is not installed")
  endif()
endforeach()

# Where a file is built several times, the linter is shown one of the builds.
function(hide_from_linter)
  set_target_properties(${ARGN} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_library(cl_fake_driver OBJECT fake_driver.cpp)
target_include_directories(cl_fake_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(cl_fake_driver PRIVATE ${macros_legacy})
target_compile_options(cl_fake_driver PRIVATE -O0)
foreach(errors IN ITEMS codes throws)
  subtile_add_test(cl_fake_${errors} SOURCES fake_driver_test.cpp LIBRARIES cl_fake_driver)
  macros_of(macros legacy extended ${errors})
  target_compile_definitions(cl_fake_${errors} PRIVATE ${macros})
endforeach()
hide_from_linter(cl_fake_codes)

if(NOT SUBTILE_OPENCL_LIBRARY)
  add_skipped_test(cl_driver "no OpenCL loader is installed")
  return()
endif()

foreach(errors IN ITEMS codes throws)
  subtile_add_test(cl_driver_${errors} SOURCES objects_test.cpp memory_test.cpp launch_test.cpp
                   LIBRARIES ${SUBTILE_OPENCL_LIBRARY})
  target_compile_definitions(cl_driver_${errors} PRIVATE ${macros_${errors}})
  # A callback that never comes shows as a hang.
  set_tests_properties(cl_driver_${errors} PROPERTIES TIMEOUT 600)
endforeach()
hide_from_linter(cl_driver_codes)

function(add_plain_test name standard)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES CXX_STANDARD ${standard})
  target_link_libraries(${name} PRIVATE subtile::cl_compat ${SUBTILE_OPENCL_LIBRARY} Threads::Threads)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

function(add_old_program name)
  add_plain_test(${name} 11 old_program.cpp every_call.cpp)
  macros_of(macros ${ARGN})
  target_compile_definitions(${name} PRIVATE ${macros})
endfunction()
add_old_program(cl_old_program latest std throws plain)
add_old_program(cl_old_program_own_types legacy own codes extended)
add_old_program(cl_old_program_user_types cl11 user texts extended)
hide_from_linter(cl_old_program cl_old_program_user_types)
add_test(NAME cl_tags COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-tags $<TARGET_FILE:cl_old_program>)

add_plain_test(cl_racing_defaults 11 racing_defaults.cpp)
# ThreadSanitizer cannot be combined with another sanitizer.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  target_compile_options(cl_racing_defaults PRIVATE -fsanitize=thread)
  target_link_options(cl_racing_defaults PRIVATE -fsanitize=thread)
endif()

if(NOT SUBTILE_KHRONOS_BINDINGS)
  add_skipped_test(cl_mixed_program "CL/opencl.hpp is not installed")
  return()
endif()
add_plain_test(cl_mixed_program 20 mixed_program.cpp)
target_link_libraries(cl_mixed_program PRIVATE subtile::subtile)
foreach(part IN ITEMS returning throwing)
  add_library(cl_mixed_${part} OBJECT mixed_part.cpp)
  set_target_properties(cl_mixed_${part} PROPERTIES CXX_STANDARD 11)
  target_link_libraries(cl_mixed_${part} PRIVATE subtile::cl_compat)
  target_compile_definitions(cl_mixed_${part} PRIVATE PART=${part})
  target_compile_options(cl_mixed_${part} PRIVATE -O0)  # Inlining would hide a clash.
  target_link_libraries(cl_mixed_program PRIVATE cl_mixed_${part})
endforeach()
target_compile_definitions(cl_mixed_throwing PRIVATE ${macros_throws})
hide_from_linter(cl_mixed_returning)
