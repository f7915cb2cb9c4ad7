# What the other scripts and .ci/run share. Everything here prints to stderr, so that
# stdout is left to the program. Three variables steer it:
#   SUBTILE_PRESET  one of CMakePresets.json; the default is release
#   SUBTILE_VENV    the Python environment for tests; the default is build/venv
#   CUDAARCHS       the CUDA architectures to build for; the default is those of the cards present
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
preset=${SUBTILE_PRESET:-release}
build=$root/build/$preset
venv=${SUBTILE_VENV:-$root/build/venv}
cores=$(nproc)
# NVIDIA's packages do not put the toolkit on the path.
command -v nvcc >/dev/null || PATH=$PATH:/usr/local/cuda/bin
# With relative paths, the install tests' copies of this tree find its objects in the cache.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root}
# Where no locale is set, Python would set one for those builds, and ccache's keys include it.
export PYTHONCOERCECLOCALE=0

say() { echo "subtile: $*" >&2; }
die() { say "$@"; exit 1; }

# is_installed NAME...: whether all of these packages are.
is_installed() {
  local name
  for name; do
    dpkg-query -W -f='${Status}\n' "$name" 2>/dev/null | grep -q 'ok installed' || return
  done
}

# install_packages NAME...: those of the Debian or Ubuntu packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt here, so taking it that the equivalents of these are installed: $*"
    return
  fi
  local name missing=() as_root=()
  for name; do is_installed "$name" || missing+=("$name"); done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, please run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing the missing packages ${missing[*]}"
  # One unreachable source fails the update, and the install may not need that source.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >/dev/null ||
    die "could not install ${missing[*]}"
}

# What the library and the command need.
install_build_packages() {
  local names=(libcli11-dev libeigen3-dev libfmt-dev opencl-c-headers rapidjson-dev)
  command -v "${CXX:-c++}" >/dev/null || names+=(g++)
  command -v cmake >/dev/null || names+=(cmake)
  command -v ninja >/dev/null || names+=(ninja-build)
  # ccache is optional, so it only comes along with the others. If the tests were the first to bring
  # it, every command would change, and the whole library would compile a second time.
  is_installed "${names[@]}" || command -v ccache >/dev/null || names+=(ccache)
  install_packages "${names[@]}"
}

make_venv() {
  [[ -x $venv/bin/pip ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv "$venv"
}

# install_requirements FILE: into the project's own Python environment, if the file has changed.
install_requirements() {
  make_venv
  local stamp
  stamp=$venv/installed-$(cksum <"$1" | cut -d' ' -f1)
  [[ -e $stamp ]] && return
  say "installing the Python packages of ${1#"$root"/} into ${venv#"$root"/}"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$1" >&2
  touch "$stamp"
}

use_ccache() {
  command -v ccache >/dev/null || return 0
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
}

# The architectures of the cards that are present and new enough, as a CMake list. A card that is
# newer than the toolkit gets PTX, which its driver compiles.
present_architectures() {
  local capability known
  known=$(nvcc --list-gpu-code 2>/dev/null) || return 0
  for capability in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .); do
    if [[ ! $capability =~ ^[0-9]+$ ]] || ((capability < 80)); then continue
    elif ((capability == 90)); then echo 90a-real
    elif grep -qx "sm_$capability" <<<"$known"; then echo "$capability-real"
    elif ((capability > 90)); then echo 90-virtual
    else echo 80-virtual
    fi
  done | sort -u | paste -sd';'
}

# The CMake options that build only the kernels which can run here. The other presets choose for themselves.
cuda_options() {
  [[ $preset == release || $preset == debug ]] || return 0
  local architectures=${CUDAARCHS:-$(present_architectures)}
  if [[ -n $architectures ]]; then
    echo "-DSUBTILE_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=$architectures"
  else
    echo -DSUBTILE_CUDA=OFF
  fi
}

# Whether the build folder exists, and is for the cards that are wanted now.
is_configured() {
  [[ -e $build/build.ninja && $(cat "$build/cuda-options" 2>/dev/null) == "$(cuda_options)" ]]
}

# configure [CMAKE_OPTION...]
configure() {
  use_ccache
  say "configuring build/$preset"
  local for_cards
  read -ra for_cards <<<"$(cuda_options)"
  if [[ ${for_cards[*]} == *=OFF ]]; then
    say "the CUDA back end is off, as it needs a card and nvcc; with nvcc alone, set CUDAARCHS=\"80-real;90a-real;90-virtual\""
  fi
  cmake -S "$root" --preset "$preset" "${for_cards[@]}" "$@" | sed -n 's/^-- \(subtile: \)/\1/p' >&2
  echo "${for_cards[*]}" >"$build/cuda-options"
}

# compile TARGET: silent if it is up to date.
compile() {
  [[ $(ninja -C "$build" -n "$1" 2>&1) == *"no work to do"* ]] && return
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$cores}" --target "$1" >&2
}

# What building the Python package needs.
prepare_wheel() {
  install_build_packages
  install_requirements "$root/python/requirements.txt"
  [[ -e $("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    install_packages python3-dev
}

prepare_python_tests() { install_requirements "$root/tests/python/requirements.txt"; }

prepare_tests() {
  prepare_wheel
  install_packages ccache dpkg-dev file git libbenchmark-dev libgmock-dev libgtest-dev \
    ocl-icd-opencl-dev oclgrind pkgconf pocl-opencl-icd
  install_requirements "$root/tests/requirements.txt"
  configure -DSUBTILE_BUILD_TESTS=ON -DSUBTILE_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python"
}
