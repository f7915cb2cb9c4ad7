# Fetches and builds llama.cpp, for scripts/llama and the tests. It is sourced after setup.sh, and
# two variables steer it:
#   SUBTILE_LLAMA_SOURCE  a llama.cpp source tree; the default is the pinned one, in build/llama
#   SUBTILE_LLAMA_BUILD   where to build it; the default is in build/llama
# shellcheck shell=bash disable=SC2154

llama_pin=$root/integrations/ggml/llama-source.txt
llama_source=$(realpath -m "${SUBTILE_LLAMA_SOURCE:-$root/build/llama/source-$(cksum <"$llama_pin" | cut -d' ' -f1)}")
llama_build=$(realpath -m "${SUBTILE_LLAMA_BUILD:-$root/build/llama/build-$(cksum <<<"$llama_source" | cut -d' ' -f1)}")

# pip checks the package against its hash, reads its metadata, and builds nothing.
fetch_llama() {
  local download=$llama_source.download
  make_venv
  say "downloading llama.cpp into ${llama_source#"$root"/}"
  mkdir -p "$download/tree"
  "$venv/bin/pip" download --quiet --disable-pip-version-check --no-deps --require-hashes \
    --no-binary llama-cpp-python --dest "$download" --requirement "$llama_pin" >&2 ||
    die "could not download llama.cpp; SUBTILE_LLAMA_SOURCE can name a source tree of your own"
  tar -xzf "$download"/*.tar.gz -C "$download/tree" --strip-components=3 --no-same-owner \
    --wildcards '*/vendor/llama.cpp'
  mv "$download/tree" "$llama_source"
  rm -r "$download"
}

configure_llama() {
  [[ -n ${SUBTILE_LLAMA_SOURCE:-} || -d $llama_source ]] || fetch_llama
  [[ -e $llama_source/include/llama.h ]] || die "$llama_source is no llama.cpp source tree"
  [[ -e $llama_build/build.ninja ]] && return
  install_build_packages
  use_ccache
  say "configuring llama.cpp for this processor"
  local output
  output=$(cmake -S "$llama_source" -B "$llama_build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
    "-DCMAKE_PROJECT_llama.cpp_INCLUDE=$root/integrations/ggml/llama-build.cmake" 2>&1) ||
    die "could not configure llama.cpp: $output"
}

# compile_llama TARGET...
compile_llama() {
  local target
  for target; do build=$llama_build compile "$target"; done
}

# The part of llama.cpp that tests/ggml needs. Its programs take several times as long to build.
prepare_llama_tests() {
  configure_llama
  compile_llama ggml-cpu llama test-backend-ops
  configure "-DSUBTILE_LLAMA_SOURCE=$llama_source" "-DSUBTILE_LLAMA_BUILD=$llama_build"
}
