"""Every way of installing, each used from outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
CONSUMER = Path(__file__).with_name("consumer")
WHAT_IS_OFF = ["the CUDA back end is off", "the OpenCL back end is off"]
WEIGHTS = np.arange(64 * 32, dtype=np.float32).reshape(64, 32) % 7


def run(*command, **options):
    result = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        **options,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(autouse=True)
def _outside(tmp_path, monkeypatch, bare_machine):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    for name, text in (bare_machine | {"TMPDIR": tmp_path, "CMAKE_GENERATOR": "Ninja"}).items():
        monkeypatch.setenv(name, str(text))
    shutil.copy(ROOT / "examples/multiply.c", tmp_path)
    save_file({"w": WEIGHTS}, "model.safetensors")
    np.save("x.npy", WEIGHTS[:3])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout's files as they are now, committed or not, in a repository of their own."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "--initial-branch=main", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    return folder


def assert_command_multiplies(command):
    arguments = "matmul model.safetensors --tensor w --input x.npy --output y.npy --device cpu"
    run(command, *arguments.split())
    np.testing.assert_array_equal(np.load("y.npy"), WEIGHTS[:3] @ WEIGHTS.T)


def assert_c_multiplies(program, **options):
    assert float(run(program, "model.safetensors", "w", **options).split()[-1]) < 2e-3


def assert_cmake_finds(prefix, settings):
    """From C++, and from a project that has no C++ compiler."""
    options = [f"-DCMAKE_{name}_FLAGS={settings['CMAKE_CXX_FLAGS']}" for name in ("C", "CXX")]
    options.append(f"-DCMAKE_PREFIX_PATH={prefix}")
    for folder, extra in (("cpp", []), ("c", [f"-DC_SOURCE={Path('multiply.c').resolve()}"])):
        run("cmake", "-S", CONSUMER, "-B", folder, *options, *extra)
        run("cmake", "--build", folder)
    run("cpp/uses_core")
    run("cpp/uses_library")
    assert_c_multiplies("c/uses_c")


def assert_pkg_config_finds(prefix, settings):
    (description,) = prefix.rglob("subtile.pc")
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(description.parent),
        "LD_LIBRARY_PATH": str(description.parent.parent),
    }
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "subtile", env=environment))
    flags += shlex.split(settings["CMAKE_CXX_FLAGS"])
    run(settings["CMAKE_CXX_COMPILER"], "-std=c++20", CONSUMER / "uses_library.cpp", *flags)
    run("./a.out", env=environment)
    run(settings["CMAKE_C_COMPILER"], "-std=c99", "multiply.c", *flags)
    assert_c_multiplies("./a.out", env=environment)


def library_found_by(binary, name):
    return Path(re.search(rf"{name}\S* => (\S+)", run("ldd", binary))[1]).resolve()


def assert_plug_in_comes_along(prefix, settings):
    plug_ins = list(prefix.rglob("libggml-subtile.so"))
    assert len(plug_ins) == bool(settings["SUBTILE_LLAMA_SOURCE"])
    assert all(library_found_by(each, "libsubtile").is_relative_to(prefix) for each in plug_ins)


def test_cmake_install_can_be_moved(build_dir, cmake_settings, tmp_path):
    run("cmake", "--install", build_dir, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    assert_command_multiplies(prefix / "bin/subtile")
    assert_cmake_finds(prefix, cmake_settings)
    assert_plug_in_comes_along(prefix, cmake_settings)


def test_debian_package(build_dir, cmake_settings, tmp_path):
    if shutil.which("dpkg-shlibdeps") is None:
        pytest.skip("needs dpkg-dev")
    configuration = ["--config", build_dir / "CPackConfig.cmake", "-B", tmp_path]
    # Compressing the CUDA kernels would take most of the time.
    run("cpack", *configuration, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=none")
    (package,) = tmp_path.glob("subtile_*.deb")
    dependencies = run("dpkg-deb", "--field", package, "Depends")
    assert "libfmt" in dependencies
    assert not re.search("cuda|nvidia|opencl", dependencies)
    run("dpkg-deb", "--extract", package, "root")
    prefix = tmp_path / "root/usr"
    assert_command_multiplies(prefix / "bin/subtile")
    assert_pkg_config_finds(prefix, cmake_settings)
    assert_plug_in_comes_along(prefix, cmake_settings)


def test_fetch_content(repository, tmp_path):
    """tests/docs builds the compiled library in this way, from the manual's lines."""
    headers = tmp_path / "headers"
    options = [f"-DREPOSITORY={repository.as_uri()}", "-DHEADERS_ONLY=ON"]
    output = run("cmake", "-S", CONSUMER, "-B", headers, *options)
    assert all(notice in output for notice in WHAT_IS_OFF)
    run("cmake", "--build", headers)
    run(headers / "uses_core")
    assert [path.name for path in headers.rglob("*.o")] == ["uses_core.cpp.o"]
    run("cmake", "--install", headers, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()
    run("cmake", headers, *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "CLI11")))


def assert_pip_installs(what):
    """Into an empty environment. Gives pip's output and the package's folder."""
    run(sys.executable, "-m", "venv", "--without-pip", "environment")
    python = Path("environment/bin/python").absolute()
    output = run(sys.executable, "-m", "pip", "--python", python, "install", "--verbose", what)
    job = (
        "import subtile\n"
        "w = subtile.prepare(subtile.load('model.safetensors')['w'], 'cpu')\n"
        "subtile.save('z.npy', subtile.matmul(subtile.load('x.npy')['x'], w))\n"
        "print(subtile.__version__, *subtile.devices())\n"
    )
    assert_command_multiplies(python.with_name("subtile"))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(python, "-c", job).split() == [version, "cpu"]
    np.testing.assert_array_equal(np.load("z.npy"), np.load("y.npy"))
    (package,) = Path("environment").resolve().glob("lib/*/site-packages/subtile")
    sources = ROOT / "python/subtile"
    wanted = [*sources.rglob("*.py"), sources / "py.typed", sources / "_core.pyi"]
    assert [path for path in wanted if not (package / path.relative_to(sources)).exists()] == []
    return output, package


def test_a_portable_wheel_from_the_source_distribution(repository, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir=.", repository)
    run("tar", "--extract", "--file", *tmp_path.glob("subtile-*.tar.gz"))
    (script,) = tmp_path.glob("subtile-*/scripts/wheel")
    run(script, "-DSUBTILE_CUDA=OFF", env=os.environ | {"SUBTILE_VENV": sys.prefix})
    (wheel,) = tmp_path.glob("subtile-*/dist/*.whl")
    assert "-cp311-abi3-manylinux_" in wheel.name
    assert "subtile/_core.abi3.so" in zipfile.ZipFile(wheel).namelist()
    _, package = assert_pip_installs(wheel)
    for binary in (package / "_core.abi3.so", package / "native/subtile"):
        assert library_found_by(binary, "libfmt").is_relative_to(package.parent)


def test_pip_install_from_git(repository):
    output, _ = assert_pip_installs(f"git+{repository.as_uri()}")
    assert all(notice in output for notice in WHAT_IS_OFF)
