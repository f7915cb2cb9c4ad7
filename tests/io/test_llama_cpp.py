"""llama.cpp as the judge of the GGUF files that we write. Needs its `llama-simple` on the PATH."""

import shutil
import subprocess

import pytest

PROMPT = "Once upon a time"


@pytest.fixture(scope="module")
def generate():
    if shutil.which("llama-simple") is None:
        pytest.skip("no llama-simple on the PATH; conda-forge's llama.cpp has it")

    def run(path):
        command = ["llama-simple", "-m", path, "-n", "5", PROMPT]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr[-1000:]
        return result.stdout

    return run


@pytest.mark.parametrize(
    "form", ["f32", "f16", "bf16", "q8_0", "q5_1", "q4_1", "iq4_nl", "mxfp4", "nvfp4"]
)
def test_a_requantised_model_tells_the_same_story(subtile, sample_files, generate, tmp_path, form):
    subtile.text(
        "convert",
        sample_files / "public/stories260k-split",
        tmp_path / "out.gguf",
        "--format",
        form,
    )
    assert f"{PROMPT}, there was a little" in generate(tmp_path / "out.gguf")
