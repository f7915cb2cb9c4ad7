"""The C++ example, which is also the README's."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_multiplies_a_model(build_dir, model):
    command = [build_dir / "examples/multiply", model.path, "blk.0.ffn_up.weight"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 2e-3


def test_the_readme_shows_lines_of_the_example():
    snippet = (ROOT / "README.md").read_text().split("```cpp\n")[1].split("```")[0]
    example = [line.strip() for line in (ROOT / "examples/multiply.cpp").read_text().splitlines()]
    assert snippet
    for line in snippet.splitlines():
        assert line in example
