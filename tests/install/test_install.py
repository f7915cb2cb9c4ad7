"""Every way of installing, each used from outside the checkout.

Those that compile the library do so as on a machine without a CUDA toolkit or OpenCL headers. They
build two folders below their sources, as the presets do, so that ccache knows the objects.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
CONSUMER = Path(__file__).with_name("consumer")
WHAT_IS_OFF = ["the CUDA back end is off", "the OpenCL back end is off"]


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


@pytest.fixture(scope="module")
def settings(build_dir):
    """The main build's CMake variables."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))


@pytest.fixture(autouse=True)
def _outside(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    monkeypatch.setenv("CMAKE_GENERATOR", "Ninja")
    monkeypatch.setenv("CXX", settings["CMAKE_CXX_COMPILER"])


@pytest.fixture(scope="module")
def bare_machine(settings):
    shared = ["CMAKE_CXX_COMPILER_LAUNCHER", "SUBTILE_WARNINGS_AS_ERRORS"]
    options = [f"-D{name}={settings[name]}" for name in shared if name in settings]
    return [*options, "-DCMAKE_CUDA_COMPILER=NOTFOUND", "-DSUBTILE_OPENCL_INCLUDE_DIR=OFF"]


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
    weights = np.arange(64 * 32, dtype=np.float32).reshape(64, 32) % 7
    save_file({"w": weights}, "model.safetensors")
    np.save("x.npy", weights[:3])
    arguments = "matmul model.safetensors --tensor w --input x.npy --output y.npy --device cpu"
    run(command, *arguments.split())
    np.testing.assert_array_equal(np.load("y.npy"), weights[:3] @ weights.T)


def assert_consumer_runs(folder, *options):
    output = run("cmake", "-S", CONSUMER, "-B", folder, *options)
    run("cmake", "--build", folder)
    run(folder / "uses_core")
    run(folder / "uses_library")
    return output


def assert_pkg_config_builds(prefix, settings):
    (description,) = prefix.rglob("subtile.pc")
    environment = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "subtile", env=environment))
    flags += shlex.split(settings["CMAKE_CXX_FLAGS"])
    for command in (
        [os.environ["CXX"], "-std=c++20", CONSUMER / "uses_library.cpp"],
        [settings["CMAKE_C_COMPILER"], "-std=c99", CONSUMER / "uses_c.c"],
    ):
        run(*command, *flags, "-o", "program")
        run("./program", env=os.environ | {"LD_LIBRARY_PATH": str(description.parent.parent)})


def test_cmake_install_can_be_moved(build_dir, settings, tmp_path):
    run("cmake", "--install", build_dir, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    assert_command_multiplies(prefix / "bin/subtile")
    flags = f"-DCMAKE_CXX_FLAGS={settings['CMAKE_CXX_FLAGS']}"
    assert_consumer_runs(tmp_path / "consumer", f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={settings['CMAKE_CXX_FLAGS']}"]
    run("cmake", "-S", CONSUMER, "-B", "only-c", "-DONLY_C=ON", *options)
    run("cmake", "--build", "only-c")
    run("only-c/uses_c")
    assert_pkg_config_builds(prefix, settings)


def test_debian_package(build_dir, settings, tmp_path):
    if shutil.which("dpkg-shlibdeps") is None:
        pytest.skip("needs dpkg-dev")
    run("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("subtile_*.deb")
    dependencies = run("dpkg-deb", "--field", package, "Depends")
    assert "libfmt" in dependencies
    assert not re.search("cuda|nvidia|opencl", dependencies)
    run("dpkg-deb", "--extract", package, "root")
    assert_command_multiplies(tmp_path / "root/usr/bin/subtile")
    assert_pkg_config_builds(tmp_path / "root/usr", settings)


def test_fetch_content(repository, bare_machine, tmp_path):
    options = [f"-DREPOSITORY={repository.as_uri()}", "-DCMAKE_BUILD_TYPE=Release", *bare_machine]
    headers = tmp_path / "headers"
    run("cmake", "-S", CONSUMER, "-B", headers, "-DHEADERS_ONLY=ON", *options)
    run("cmake", "--build", headers)
    run(headers / "uses_core")
    assert [path.name for path in headers.rglob("*.o")] == ["uses_core.cpp.o"]
    run("cmake", "--install", headers, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()
    run("cmake", headers, *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "CLI11")))

    clone = headers / "_deps/subtile-src"
    options.append(f"-DFETCHCONTENT_SOURCE_DIR_SUBTILE={clone}")
    output = assert_consumer_runs(clone / "build/consumer", *options)
    assert all(notice in output for notice in WHAT_IS_OFF)


@pytest.fixture
def environment(tmp_path, bare_machine, monkeypatch):
    """An empty Python environment's programs."""
    monkeypatch.setenv("CMAKE_ARGS", " ".join(bare_machine))
    monkeypatch.setenv("SKBUILD_BUILD_DIR", "build/wheel")
    run(sys.executable, "-m", "venv", "--without-pip", "environment")
    return tmp_path / "environment/bin"


def pip_install(environment, what):
    pip = [sys.executable, "-m", "pip", "--python", environment / "python"]
    return run(*pip, "install", "--verbose", what)


def assert_package_works(environment):
    job = (
        "import subtile\n"
        "w = subtile.prepare(subtile.load('model.safetensors')['w'], 'cpu')\n"
        "subtile.save('z.npy', subtile.matmul(subtile.load('x.npy')['x'], w))\n"
        "print(subtile.__version__, *subtile.devices())\n"
    )
    assert_command_multiplies(environment / "subtile")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(environment / "python", "-c", job).split() == [version, "cpu"]
    np.testing.assert_array_equal(np.load("z.npy"), np.load("y.npy"))
    (package,) = environment.parent.glob("lib/*/site-packages/subtile")
    assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "torch/_swap.py"))


def test_wheel_from_the_source_distribution(repository, environment, tmp_path):
    output = run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", repository)
    assert "Building wheel from sdist" in output
    assert all(notice in output for notice in WHAT_IS_OFF)
    (wheel,) = tmp_path.glob("dist/*.whl")
    pip_install(environment, wheel)
    assert_package_works(environment)


def test_pip_install_from_git(repository, environment):
    output = pip_install(environment, f"git+{repository.as_uri()}")
    assert all(notice in output for notice in WHAT_IS_OFF)
    assert_package_works(environment)
