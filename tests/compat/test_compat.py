"""Runs the scripts of this folder as their users would. CTest runs its programs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(script, *arguments, **variables):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    environment = os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert result.returncode == 0, result.stderr


def test_the_command(subtile):
    run("command.py", subtile.path)


@pytest.mark.parametrize("arguments", [[], ["torch"]], ids=["arrays", "torch"])
def test_the_package(build_dir, arguments):
    run("package.py", *arguments, PYTHONPATH=str(build_dir / "python"))


def test_the_formats_of_0_2(build_dir):
    run("formats_0_2.py", PYTHONPATH=str(build_dir / "python"))
