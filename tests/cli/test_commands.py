"""Each command, used as its manual says."""

import numpy as np
import pytest
from safetensors.numpy import load_file

QUERY = "blk.0.attn_q.weight"
SMALL = ["--device", "cpu", "--shape", "32x256"]


def relative_error(y, x, weights):
    expected = x.astype(np.float64) @ weights.astype(np.float64).T
    assert y.shape == expected.shape
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@pytest.fixture
def multiply(subtile, tmp_path):
    def run(path, name, x, *options):
        np.save(tmp_path / "x.npy", x)
        files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
        [record] = subtile.records("matmul", path, "--tensor", name, *files, *options)
        return np.load(tmp_path / "y.npy"), record

    return run


def bell(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def test_devices_lists_the_cpu(subtile):
    records = subtile.records("devices")
    assert "cpu" in [record["device"] for record in records]
    assert all(record["description"] for record in records)
    assert len(subtile.text("devices").splitlines()) == 1 + len(records)


def test_help_names_every_command(subtile):
    text = subtile.text("--help")
    assert all(name in text for name in ["devices", "inspect", "matmul", "convert", "bench"])
    assert "--device" in subtile.text("bench", "--help")
    assert subtile.text("--version").startswith("subtile 0.")


def test_inspect_shows_each_tensor_as_n_by_k(subtile, model):
    lines = subtile.text("inspect", model.path, "--device", "cpu").splitlines()
    [line] = [line for line in lines if QUERY in line]
    assert "q4_0" in line
    assert "40x96" in line
    assert all(any(name in line for line in lines) for name in model.values)


def test_convert_to_f32_keeps_every_value(subtile, model, tmp_path):
    subtile.text("convert", model.path, tmp_path / "dense.safetensors", "--format", "f32")
    written = load_file(tmp_path / "dense.safetensors")
    assert written.keys() == model.values.keys()
    for name, values in model.values.items():
        np.testing.assert_array_equal(written[name], values)


def test_matmul_is_right_on_every_device(subtile, model, multiply):
    x = bell(5, 96).astype(np.float32)
    for device in [record["device"] for record in subtile.records("devices")]:
        y, record = multiply(model.path, QUERY, x, "--check", "--device", device)
        error = relative_error(y, x, model.values[QUERY])
        assert error <= record["bound"] == 2e-5
        assert record["error"] == pytest.approx(error, rel=1e-3)
        assert record["device"] == device


@pytest.mark.parametrize(
    ("x", "result_type", "bound"),
    [
        (bell(3, 43).astype(np.float16), np.float16, 2e-3),
        (bell(3, 43), np.float32, 2e-5),
        (bell(43).astype(np.float32), np.float32, 2e-5),
        (bell(2, 3, 43).astype(np.float32), np.float32, 2e-5),
        (np.asfortranarray(bell(3, 43), np.float32), np.float32, 2e-5),
        (np.arange(43), np.float32, 2e-5),
    ],
    ids=["f16", "f64", "vector", "batches", "fortran order", "integers"],
)
def test_matmul_takes_what_numpy_saves(model, multiply, x, result_type, bound):
    y, _ = multiply(model.path, "blk.0.ffn_down.weight", x)
    assert y.dtype == result_type
    assert relative_error(y, x, model.values["blk.0.ffn_down.weight"]) <= bound


def test_matmul_of_no_rows_writes_no_rows(model, multiply):
    y, _ = multiply(model.path, QUERY, np.zeros((0, 96), np.float32), "--check")
    assert y.shape == (0, 40)


def test_int8_activations_are_used_only_when_asked_for(model, multiply):
    x = bell(9, 96).astype(np.float32)
    y, record = multiply(model.path, QUERY, x, "--device=cpu", "--activations=int8", "--check")
    assert 2e-5 < relative_error(y, x, model.values[QUERY]) <= record["bound"] == 2e-2


def test_matmul_agrees_with_ggml_on_its_own_file(sample_files, multiply):
    expected = load_file(sample_files / "ggml/ggml-types.expected.safetensors")
    x = bell(4, 512).astype(np.float32)
    for name, weights in expected.items():
        y, _ = multiply(sample_files / "ggml/ggml-types.gguf", name, x, "--device", "cpu")
        assert relative_error(y, x, weights) <= 2e-5, name


def test_bench_has_a_record_for_each_combination(subtile):
    shapes = ["--shape", "32x256,16x512", "--rows", "1,3"]
    records = subtile.records("bench", "--device", "cpu", "--format", "Q4_K,int4g128", *shapes)
    assert [(r["format"], r["n"], r["k"], r["m"]) for r in records] == [
        (name, n, k, m)
        for name in ["q4_k", "int4g128"]
        for n, k in [(32, 256), (16, 512)]
        for m in [1, 3]
    ]
    for record in records:
        assert (record["device"], record["input_format"]) == ("cpu", "f32")
        assert record["kernel"]
        assert 0 < record["error"] <= 2e-5
        operations = 2 * record["m"] * record["n"] * record["k"]
        microseconds = record["microseconds"]
        assert record["tflop_per_second"] == pytest.approx(operations / microseconds / 1e6, 1e-4)
        assert record["gb_per_second"] == pytest.approx(record["bytes"] / microseconds / 1e3, 1e-4)


def test_bench_runs_each_plan_or_the_one_named(subtile):
    options = [*SMALL, "--rows", "2", "--activations", "int8", "--input-format", "bf16"]
    plans = [record["kernel"] for record in subtile.records("bench", *options, "--all-plans")]
    assert len(set(plans)) == len(plans)
    [record] = subtile.records("bench", *options, "--plan", plans[-1], "--no-overlap")
    assert (record["kernel"], record["input_format"]) == (plans[-1], "bf16")
    assert record["overlap"] is False


def test_bench_groups_a_models_matrices(subtile, model):
    # Options may come before the command, and lists before the model.
    records = subtile.records("--device", "cpu", "bench", "--rows", "2", model.path, "--threads=1")
    assert [(r["format"], r["n"], r["k"], r["matrices"]) for r in records] == [
        ("q4_0", 40, 96, 2),
        ("q8_0", 72, 96, 1),
        ("f16", 24, 43, 1),
        ("q5_0", 16, 64, 3),
    ]
    assert all(record["error"] <= record["bound"] for record in records)


def test_bench_shows_progress_and_selects_by_format(subtile, model):
    text = subtile.text("bench", model.path, "--device=cpu", "--format=q4_0,f16", "--rows=1")
    assert all(word in text for word in ["1/2", "2/2", "GB/s", "TFLOP/s", "limit", "3 matrices"])


def test_the_demonstration_checks_its_products(subtile):
    records = subtile.records("demo", "--device", "cpu")
    assert [record["m"] for record in records] == [1, 16, 128]
    assert all(record["cold"] and record["error"] <= 2e-5 for record in records)
