# Each kernels/NAME.cl becomes the constant kNameText.
set(kernel_texts "")
foreach(name Blocked Decode Dequantize Numbers Peak Stage Streaming Tiled)
  string(TOLOWER kernels/${name}.cl file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND kernel_texts
    "constexpr std::string_view k${name}Text = R\"cl(#line 1 \"${file}\"\n${text})cl\";\n")
endforeach()
file(CONFIGURE OUTPUT generated/kernel_texts.inc CONTENT "@kernel_texts@" @ONLY)

target_sources(subtile_internal PRIVATE
  backend.cpp
  binary_cache.cpp
  layout.cpp
  loader.cpp
  plan.cpp
  prepared.cpp
  session.cpp
  source.cpp
  timing.cpp)
target_include_directories(subtile_internal PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(subtile_internal SYSTEM PUBLIC ${SUBTILE_OPENCL_INCLUDE_DIR})
