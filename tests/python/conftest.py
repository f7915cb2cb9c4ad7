"""The package is imported from the build folder."""

import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("SUBTILE_BUILD_DIR", Path(__file__).parents[2] / "build/release"))
PACKAGE_PATH = str(BUILD.resolve() / "python")
sys.path[:0] = [PACKAGE_PATH, str(Path(__file__).parent)]
# JAX would otherwise take most of a card's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def package_environment():
    """For another Python process that imports the package."""
    return os.environ | {"PYTHONPATH": PACKAGE_PATH}


@pytest.fixture
def cuda():
    import torch

    import subtile

    if "cuda:0" not in subtile.devices() or not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda:0"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")
