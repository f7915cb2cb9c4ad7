# Each kernels/NAME.cl becomes the constant kNameText.
set(kernel_texts "")
foreach(name Blocked Decode Dequantize Experts Finish Gate Numbers Panel Peak Result Routing Sort
             Stage Streaming Tiled Transposed)
  string(TOLOWER kernels/${name}.cl file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND kernel_texts
    "constexpr std::string_view k${name}Text = R\"cl(#line 1 \"${file}\"\n${text})cl\";\n")
endforeach()
file(CONFIGURE OUTPUT generated/kernel_texts.inc CONTENT "@kernel_texts@" @ONLY)

# The copy kernels, after the text that they share with the other back ends, become kCopyText.
set(shared element walk general jobs tiles convert)
list(TRANSFORM shared REPLACE "(.+)" "../copy/portable/\\1.h")
set(copy_text "")
foreach(file kernels/portable.cl ${shared} kernels/copy.cl)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND copy_text "\nR\"cl(#line 1 \"${file}\"\n${text})cl\"")
endforeach()
file(CONFIGURE OUTPUT generated/copy_texts.inc
     CONTENT "constexpr std::string_view kCopyText =@copy_text@;\n" @ONLY)

target_sources(subtile_internal PRIVATE
  backend.cpp
  binary_cache.cpp
  copier.cpp
  experts.cpp
  layout.cpp
  loader.cpp
  plan.cpp
  prepared.cpp
  session.cpp
  source.cpp
  timing.cpp
  unpack.cpp)
target_include_directories(subtile_internal PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(subtile_internal SYSTEM PUBLIC ${SUBTILE_OPENCL_INCLUDE_DIR})
