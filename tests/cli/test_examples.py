"""The C++ and C examples."""

import subprocess

import pytest


@pytest.mark.parametrize("name", ["multiply", "multiply_c"])
def test_the_example_multiplies_a_model(build_dir, model, name):
    command = [build_dir / "examples" / name, model.path, "blk.0.ffn_up.weight"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 2e-3
