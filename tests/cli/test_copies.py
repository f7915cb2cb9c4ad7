"""`convert --permute` and `bench --copy`."""

import numpy as np
import pytest
from safetensors.numpy import load_file


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
def test_permuting_an_array_agrees_with_numpy(subtile, tmp_path, dtype):
    array = np.random.default_rng(0).integers(0, 250, (37, 3, 70)).astype(dtype)
    np.save(tmp_path / "in.npy", array)
    subtile.text("convert", tmp_path / "in.npy", tmp_path / "out.npy", "--permute", "2,0,1")
    result = np.load(tmp_path / "out.npy")
    assert result.dtype == array.dtype
    assert np.array_equal(result, array.transpose(2, 0, 1))


def test_permuting_a_model_permutes_the_tensors_of_that_rank(subtile, model, tmp_path):
    names = ["blk.0.attn_norm.weight", "blk.0.attn_q.weight", "blk.0.ffn_down.weight"]
    path = tmp_path / "out.safetensors"
    chosen = [word for name in names for word in ("--tensor", name)]
    records = subtile.records("convert", model.path, path, "--permute", "1,0", *chosen)
    assert [record["format"] for record in records] == ["f32", "f32", "f16"]
    assert [bool(record["note"]) for record in records] == [False, True, False]
    written = load_file(path)
    for name in names:
        assert np.array_equal(written[name], model.values[name].T)


@pytest.mark.parametrize(
    ("order", "cause"), [("1,1", "each dimension"), ("0,2", "each dimension"), ("0,1,2,3", "4 dim")]
)
def test_a_bad_permutation_writes_nothing(subtile, model, tmp_path, order, cause):
    assert cause in subtile.error("convert", model.path, tmp_path / "o.gguf", "--permute", order)
    assert not list(tmp_path.iterdir())


def test_bench_times_copies_beside_a_plain_one(subtile):
    common = ["bench", "--copy", "--device", "cpu"]
    permuted, unpacked = subtile.records(*common, "--format", "u3,q4_0", "--shape", "70x3x96")
    assert (permuted["permute"], permuted["kernel"], permuted["right"]) == (
        [2, 1, 0],
        "tiled",
        True,
    )
    assert permuted["bytes"] == 2 * 70 * 3 * 96 * 3 // 8
    share = permuted["gb_per_second"] / permuted["plain_gb_per_second"]
    assert permuted["share_of_plain"] == pytest.approx(share, rel=1e-4)
    assert (unpacked["permute"], unpacked["target_format"]) == ([0, 1, 2], "f16")

    assert "each dimension" in subtile.error(*common, "--permute", "0,2")
    assert "--copy" in subtile.error("bench", "--target-format", "f16", status=2)
    assert "--rows" in subtile.error(*common, "--rows", "4", status=2)
