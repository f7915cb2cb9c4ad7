# How scripts/llama builds llama.cpp. That project's own configuration includes this file, through
# CMAKE_PROJECT_llama.cpp_INCLUDE.
#
# ggml, where the time goes, keeps its release flags. Most of the rest runs once, at start-up, and
# takes several times as long to compile with them, so it is optimised only as far as it is used.

set(LLAMA_ALL_WARNINGS OFF CACHE BOOL "")
set(LLAMA_USE_PREBUILT_UI OFF CACHE BOOL "")  # It would be an unchecked download.
set(GGML_CCACHE OFF CACHE BOOL "")

# llama-cli and llama-server read GGML_BACKEND_PATH only if no back end is linked into them.
set(GGML_BACKEND_DL ON CACHE BOOL "")
# On x86 ggml refuses that together with GGML_NATIVE, which comes down to one flag there.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  foreach(option NATIVE SSE42 AVX AVX2 BMI2 FMA F16C)
    set(GGML_${option} OFF CACHE BOOL "")
  endforeach()
  cmake_language(DEFER CALL target_compile_options ggml-cpu PRIVATE -march=native)
endif()

# subtile_optimise(TARGET LEVEL [PATTERN...]): the whole target, or those of its files that match.
function(subtile_optimise target level)
  if(NOT TARGET ${target})
    return()
  elseif(NOT ARGN)
    target_compile_options(${target} PRIVATE ${level})
    return()
  endif()
  get_target_property(folder ${target} SOURCE_DIR)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB files ${ARGN})
  set_source_files_properties(${files} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "${level}")
endfunction()

function(subtile_choose_optimisation)
  foreach(target llama llama-common cpp-httplib mtmd server-context llama-server-impl llama-cli-impl
                 llama-completion-impl llama-quantize-impl test-backend-ops)
    subtile_optimise(${target} -O0)
  endforeach()
  subtile_optimise(llama-bench-impl -Og)  # At -O0 it warns that its figures may be wrong.
  # These run for each token or batch.
  subtile_optimise(llama -O1 llama-batch.cpp llama-context.cpp llama-grammar.cpp llama-graph.cpp
                   llama-vocab.cpp unicode.cpp)
  subtile_optimise(llama -O2 llama-kv-cache.cpp llama-sampler.cpp)
  subtile_optimise(llama-common -O2 sampling.cpp)
  subtile_optimise(mtmd -O2 mtmd-audio.cpp mtmd-image.cpp)
  # GCC 12's _tile_loadconfig claims to read only 8 bytes, so the stores to the rest are dropped,
  # and ggml's first AMX product is an illegal instruction.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    subtile_optimise(ggml-cpu "-fno-tree-dse;-fno-dse" ggml-cpu/amx/mmq.cpp)
  endif()
endfunction()
cmake_language(DEFER CALL subtile_choose_optimisation)
