"""Bad input gets one line that names the cause, and leaves no output behind."""

import numpy as np
import pytest

QUERY = "blk.0.attn_q.weight"


@pytest.fixture
def refused(subtile, model, tmp_path):
    """Runs a product with some arguments changed, and returns its error."""
    np.save(tmp_path / "x.npy", np.ones((2, 96), np.float32))
    folder = tmp_path / "out"
    folder.mkdir()

    def run(path=model.path, **changes):
        options = {"tensor": QUERY, "input": tmp_path / "x.npy", "output": folder / "y.npy"}
        words = [f"--{name}={value}" for name, value in (options | changes).items()]
        message = subtile.error("matmul", path, "--check", *words)
        assert list(folder.iterdir()) == []
        return message

    return run


def test_missing_files(subtile, refused, tmp_path):
    missing = tmp_path / "absent.gguf"
    for message in [
        refused(missing),
        refused(input=missing),
        subtile.error("inspect", missing),
        subtile.error("bench", missing),
        subtile.error("convert", missing, tmp_path / "out/dense.safetensors"),
    ]:
        assert str(missing) in message
        assert "no such file" in message.lower()


@pytest.mark.parametrize("kept", [10, 200, -100])
def test_truncated_model(subtile, model, refused, tmp_path, kept):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(model.path.read_bytes()[:kept])
    for message in [subtile.error("convert", cut, tmp_path / "out/a.safetensors"), refused(cut)]:
        assert "cut.gguf" in message
        assert "truncated" in message


def test_truncated_input(refused, tmp_path):
    cut = tmp_path / "cut.npy"
    cut.write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    message = refused(input=cut)
    assert "cut.npy" in message
    assert "truncated" in message


def test_unknown_tensor_suggests_near_ones(refused):
    message = refused(tensor="blk.0.ffn_upp.weight")
    assert "blk.0.ffn_upp.weight" in message
    assert "blk.0.ffn_up.weight" in message


def test_tensor_that_is_no_matrix(refused):
    assert "[96]" in refused(tensor="blk.0.attn_norm.weight")


def test_wrong_k_gives_both_shapes(refused):
    message = refused(tensor="blk.0.ffn_down.weight")
    assert "[2, 96]" in message
    assert "[24, 43]" in message


@pytest.mark.parametrize("device", ["cuda:99", "opencl:99", "cpu:1", "tpu"])
def test_device_that_is_not_there(subtile, refused, device):
    assert device in refused(device=device)
    assert device in subtile.error("bench", "--device", device)


def test_output_folder_that_is_not_there(refused, tmp_path):
    assert "nowhere" in refused(output=tmp_path / "nowhere/y.npy")


def test_result_beyond_f16_fails_the_check(refused, tmp_path):
    np.save(tmp_path / "large.npy", np.full((1, 96), 60000, np.float16))
    assert "the check failed" in refused(input=tmp_path / "large.npy")


def test_failure_keeps_an_earlier_output(refused, tmp_path):
    earlier = tmp_path / "y.npy"
    earlier.write_text("earlier")
    refused(tensor="blk.0.ffn_down.weight", output=earlier)
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--format", "q4_z"], "q4_z"),
        (["--format", "q4_k", "--shape", "64x100"], "256"),
        (["--shape", "16x128", "--rows", "1", "--plan", "fastest"], "fastest"),
        (["--shape", "4000000000x4000000000"], "too many"),
    ],
)
def test_bench_of_what_cannot_be(subtile, arguments, cause):
    assert cause in subtile.error("bench", "--device", "cpu", *arguments)


def test_bench_selects_no_matrix(subtile, model):
    assert "no weight matrix" in subtile.error("bench", model.path, "--shape", "5x5")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "command"),
        (["multiply"], "multiply"),
        (["inspect"], "MODEL"),
        (["matmul", "model.gguf"], "--tensor"),
        (["devices", "--fast"], "--fast"),
        (["devices", "--threads", "-1"], "--threads"),
        (["devices", "--activations", "int4"], "int4"),
        (["bench", "--shape", "4096"], "NxK"),
        (["bench", "--shape", "0x64"], "NxK"),
        (["bench", "--rows", "1,many"], "many"),
        (["bench", "--input-format", "q4_0"], "q4_0"),
        (["bench", "--plan", "a", "--all-plans"], "--all-plans"),
    ],
)
def test_bad_usage_has_status_two(subtile, arguments, cause):
    assert cause in subtile.error(*arguments, status=2)
