"""What `convert` writes, what it says of it, and what it leaves when it fails."""

import json
import resource
import signal
import subprocess

import gguf
import layers
import numpy as np
import pytest
import raw_files as raw
from layers import EVERY_KIND, WEIGHT
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from raw_files import normal
from safetensors import safe_open

TENSORS = {
    "blk.0.attn_norm.weight": (normal(256), "F32"),
    "blk.0.ffn_up.weight": (normal(6, 256), "F16"),
    "blk.0.ffn_up_exps.weight": (normal(2, 3, 256), "Q8_0"),
    "blk.0.ffn_down.weight": (normal(4, 43), "F16"),
    "blk.0.ffn_gate_inp.weight": (normal(2, 256), "F32"),
}


@pytest.fixture
def source(tmp_path):
    def configure(writer):
        writer.add_custom_alignment(64)
        writer.add_file_type(1)
        writer.add_token_list(["a", "é", "\n"])

    path = tmp_path / "source.gguf"
    return path, raw.write_with_gguf_package(path, TENSORS, configure)


def by_name(records):
    return {record["name"]: record for record in records}


@pytest.mark.parametrize("format_name", ["q4_0", "Q4_K", "iq4_xs", "mxfp4", "nvfp4"])
def test_gguf_is_requantised_with_its_metadata(subtile, source, tmp_path, format_name):
    path, values = source
    report = by_name(
        subtile.records("convert", path, tmp_path / "out.gguf", "--format", format_name)
    )
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["a", "é", "\n"]
    file_type = gguf.LlamaFileType(reader.fields["general.file_type"].contents())
    assert format_name.upper() in file_type.name
    assert [tensor.name for tensor in reader.tensors] == list(values)
    for tensor in reader.tensors:
        before = values[tensor.name]
        error = np.linalg.norm(gguf.dequantize(tensor.data, tensor.tensor_type) - before)
        is_converted = "ffn_up" in tensor.name
        assert tensor.tensor_type.name == (
            format_name.upper() if is_converted else TENSORS[tensor.name][1]
        )
        assert report[tensor.name]["error"] == pytest.approx(error / np.linalg.norm(before), 1e-4)
        assert report[tensor.name]["error"] < 0.13
        assert bool(report[tensor.name]["note"]) != is_converted


@pytest.mark.parametrize(("asked", "written"), [("nvfp4", "f16"), ("mxfp4", "mxfp4")])
def test_gguf_embeddings_are_never_nvfp4(subtile, tmp_path, asked, written):
    path = tmp_path / "a.gguf"
    raw.write_with_gguf_package(path, {"token_embd.weight": (normal(4, 64), "F16")})
    (record,) = subtile.records("convert", path, path, "--format", asked)
    assert record["format"] == written


def test_the_summary_says_whether_values_changed(subtile, source, tmp_path):
    call = ["convert", source[0], tmp_path / "out.safetensors"]
    assert subtile.text(*call).endswith("no value changed\n")
    assert subtile.text(*call, "--format", "f32").endswith("no value changed\n")
    text = subtile.text(*call, "--format", "q4_0")
    assert "values changed in 3 tensors" in text
    assert "43 columns are no whole number of blocks of 32" in text


@pytest.mark.parametrize("value", [np.float64(0.1), np.int64(2**24 + 1)])
def test_narrowing_a_wide_type_counts_as_a_change(subtile, tmp_path, value):
    np.save(tmp_path / "x.npy", [value])
    (record,) = subtile.records(
        "convert", tmp_path / "x.npy", tmp_path / "y.npy", "--format", "f32"
    )
    assert record["error"] == pytest.approx(abs(float(np.float32(value)) - value) / value, 1e-4)


@pytest.mark.parametrize(
    ("values", "form", "is_exact"),
    [
        ([2**62 + 1], "f64", False),
        ([2**53], "f64", True),
        ([1e-200], "f32", False),
        ([1e200, 1e-200], "f64", True),
        ([20_000_001, -(2**31)], "i32", True),
        ([2**63 - 1], "u64", True),
        ([2.0**40, 0.25], "i64", False),
    ],
)
def test_wide_values_are_converted_and_judged_exactly(subtile, tmp_path, values, form, is_exact):
    np.save(tmp_path / "x.npy", values)
    text = subtile.text("convert", tmp_path / "x.npy", tmp_path / "y.npy", "--format", form)
    assert (np.load(tmp_path / "y.npy").tolist() == values) == is_exact
    assert ("no value changed" in text) == is_exact


@pytest.mark.parametrize(
    ("value", "form"),
    [(2**31, "i32"), (-1, "u64"), (np.nan, "i64"), (1e300, "f32"), (1e300, "f16")],
)
def test_a_wide_value_that_does_not_fit_is_refused(subtile, tmp_path, value, form):
    np.save(tmp_path / "x.npy", [0, value])
    call = ["convert", tmp_path / "x.npy", tmp_path / "y.npy", "--format", form]
    assert "row 0, column 1" in subtile.error(*call)


def test_a_3_bit_tensor_is_described_in_versioned_metadata(subtile, decode, tmp_path):
    codes = np.arange(105).reshape(3, 5, 7) % 8
    np.save(tmp_path / "t.npy", codes)
    path = tmp_path / "t.safetensors"
    subtile.text("convert", tmp_path / "t.npy", path, "--format", "u3")
    with safe_open(path, "numpy") as file:
        assert file.metadata()["subtile.version"] == "1"
        assert json.loads(file.metadata()["subtile.tensor.t"]) == {
            "format": "u3",
            "shape": [3, 5, 7],
        }
        assert file.get_tensor("t").tobytes() == layers.pack(codes.ravel(), 3).tobytes()[:40]
    assert_array_equal(decode(path, "--tensor", "t")["t"], codes)
    subtile.text("convert", path, path, "--format", "u8", "--tensor", "t")
    with safe_open(path, "numpy") as file:
        assert file.metadata() is None


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_folder_keeps_every_value(subtile, decode, tmp_path, kind):
    source = EVERY_KIND[kind].write(tmp_path / "source")
    (record,) = subtile.records("convert", source, tmp_path / "out")
    before, after = decode(source)[WEIGHT], decode(tmp_path / "out")[WEIGHT]
    if kind == "nvfp4-modelopt":  # Its global scale is inverted, which rounds.
        assert_allclose(after, before, rtol=2**-22)
        assert (record["error"] > 0) == (after != before).any()
    else:
        assert_array_equal(after, before)
        assert record["error"] == 0
    assert (record["format"] == "f32") == bool(record["note"])
    if kind.startswith(("gptq", "awq")) and "short" not in kind:
        assert ("int" in record["format"]) != ("act-order" in kind)


@pytest.mark.parametrize("form", ["nf4", "nf4g128"])
def test_nf4_gives_a_bitsandbytes_folder(subtile, decode, inspect, tmp_path, form):
    head = layers.gptq()
    source = head.write(tmp_path / "source")
    arrays = head.named_arrays("lm_head") | {
        "up.weight": normal(3, 256),
        "odd.weight": normal(4, 96),
    }
    (source / "model.safetensors").write_bytes(raw.safetensors_bytes(arrays))
    subtile.text("convert", source, tmp_path / "out", "--format", form)
    subtile.text("convert", source, tmp_path / "out.safetensors", "--format", form)

    # One folder cannot mix two packages' layers, so the head keeps its values as floats.
    formats = {name: info["format"] for name, info in inspect(tmp_path / "out").items()}
    assert formats == {"up.weight": form, "lm_head.weight": "f32", "odd.weight": "f32"}
    values = decode(tmp_path / "out")
    assert_array_equal(values["lm_head.weight"], head.values)
    assert_array_equal(values["up.weight"], decode(tmp_path / "out.safetensors")["up.weight"])
    config = json.loads((tmp_path / "out/config.json").read_text())["quantization_config"]
    assert config["quant_method"] == "bitsandbytes"
    assert config["llm_int8_skip_modules"] == ["lm_head", "odd"]


def test_a_folder_gets_the_models_other_files(subtile, tmp_path):
    source = layers.gptq(symmetric=True).write(tmp_path / "source")
    (source / "quantize_config.json").write_text("{}")
    (source / "tokenizer.json").write_text("tokens")
    subtile.text("convert", source, tmp_path / "Qwen2.5-0.5B")
    files = {path.name: path for path in (tmp_path / "Qwen2.5-0.5B").iterdir()}
    assert set(files) == {"config.json", "model.safetensors", "tokenizer.json"}
    assert files["tokenizer.json"].read_text() == "tokens"
    config = json.loads(files["config.json"].read_text())
    assert config["model_type"] == "llama"
    assert config["quantization_config"]["config_groups"]["group_0"]["weights"]["symmetric"]
    assert "not an empty folder" in subtile.error("convert", source, source)


def test_a_large_folder_is_written_in_shards(subtile, decode, file_of, tmp_path):
    arrays = {f"t{number}": np.float32([number]) for number in range(20_001)}
    subtile.text(
        "convert", file_of("a.safetensors", raw.safetensors_bytes(arrays)), tmp_path / "out"
    )
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert index["weight_map"]["t20000"] == "model-00002-of-00002.safetensors"
    assert {name: value[0] for name, value in decode(tmp_path / "out").items()} == {
        name: value[0] for name, value in arrays.items()
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.onnx"], "the extension must be"),
        (["out.npy"], "one tensor, not 5"),
        (["out.gguf", "--format", "int4g128"], "GGUF has no int4g128"),
        (["out", "--format", "q4_0"], "compressed-tensors has no q4_0"),
        (["out", "--format", "nf4g48"], "blocks are powers of two"),
        (["out", "--format", "fp4"], "not written with fp4"),
        (["out.gguf", "--format", "iq2_xs"], "read but not written"),
        (["out.gguf", "--tensor", "ffn_dwn"], "the nearest are 'blk.0.ffn_down.weight'"),
        (["missing/out.gguf"], "No such file"),
        (["source.gguf", "--tensor", "blk.0.ffn_up.weight"], "would lose other tensors"),
    ],
)
def test_a_refusal_leaves_nothing(subtile, source, tmp_path, arguments, cause):
    path, _ = source
    before = path.read_bytes()
    assert cause in subtile.error("convert", path, tmp_path / arguments[0], *arguments[1:])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_the_output_may_be_the_model(subtile, decode, source):
    path, values = source
    path.chmod(0o640)
    subtile.text("convert", path, path, "--format", "f32")
    assert_equal(decode(path), values)
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["source.gguf", "out.safetensors", "folder"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_loses_nothing(subtile, source, tmp_path, name, is_killed):
    """Past a limit on file size, a write fails as on a full disk, or else its signal kills."""

    def limit_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    path, _ = source
    if name == "folder":  # A GGUF model cannot become one.
        subtile.text("convert", path, path.with_suffix(".safetensors"))
        path = path.with_suffix(".safetensors").replace(path)
    before = path.read_bytes()
    command = [subtile.path, "convert", path, tmp_path / name, "--format", "f32"]
    result = subprocess.run(command, preexec_fn=limit_size, capture_output=True, check=False)
    assert result.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert is_killed or b"cannot write" in result.stderr
    assert path.read_bytes() == before
    # Where the file system has no unnamed files, a kill leaves a hidden one.
    assert list(tmp_path.glob("[!.]*" if is_killed else "*")) == [path]


def test_converting_takes_memory_for_a_few_tensors(peak_memory, file_of, tmp_path):
    size = 4 << 20
    records = [raw.gguf_record(f"w{i}", [1024, 1024], offset=i * size) for i in range(50)]
    path = file_of("large.gguf", raw.gguf_bytes(records))
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + len(records) * size)
    peak, message = peak_memory("convert", path, tmp_path / "out.gguf", "--format", "q4_0")
    assert message == ""
    assert peak < 15 * size


def test_infinities_and_nans_are_kept_and_do_not_hide_the_error(subtile, tmp_path):
    values = np.float32([np.inf, np.nan, 0.1])
    np.save(tmp_path / "x.npy", values)
    call = ["convert", tmp_path / "x.npy", tmp_path / "y.npy", "--format"]
    (record,) = subtile.records(*call, "f16")
    assert_array_equal(np.load(tmp_path / "y.npy"), values.astype(np.float16))
    assert record["error"] == pytest.approx(abs(float(np.float16(0.1)) - 0.1) / 0.1, 1e-3)
    assert "tensor 'x': i8 holds values from" in subtile.error(*call, "i8")
