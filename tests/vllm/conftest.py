"""vLLM finds the package of the build folder, through the entry point that pyproject.toml names."""

import os
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("SUBTILE_BUILD_DIR", ROOT / "build/release")).resolve()
sys.path[:0] = [str(BUILD / "python"), str(ROOT / "tests/python"), str(Path(__file__).parent)]


@pytest.fixture(scope="session", autouse=True)
def installed(tmp_path_factory):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = tmp_path_factory.mktemp("site")
    (metadata := folder / f"subtile-{project['version']}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: subtile\nVersion: {project['version']}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", f"{BUILD / 'python'}{os.pathsep}{folder}")
        patch.setenv("VLLM_CACHE_ROOT", str(BUILD / "vllm-cache"))
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        patch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        yield
