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


@pytest.fixture(scope="module", params=["split", "tied"])
def model(request, subtile, sample_files, tmp_path_factory):
    """Without `output.weight`, llama.cpp multiplies by the embeddings, and takes fewer types."""
    split = sample_files / "public/stories260k-split"
    if request.param == "split":
        return split
    tied = tmp_path_factory.mktemp("tied") / "tied.gguf"
    names = [record["name"] for record in subtile.records("inspect", split, "--device", "cpu")]
    names.remove("output.weight")
    subtile.text("convert", split, tied, *(f"--tensor={name}" for name in names))
    return tied


@pytest.mark.parametrize(
    "form", ["f32", "f16", "bf16", "q8_0", "q5_1", "q4_1", "iq4_nl", "mxfp4", "nvfp4"]
)
def test_a_requantised_model_tells_the_same_story(subtile, model, generate, tmp_path, form):
    subtile.text("convert", model, tmp_path / "out.gguf", "--format", form)
    assert f"{PROMPT}, there was a little" in generate(tmp_path / "out.gguf")
