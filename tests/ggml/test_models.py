"""Whole models in libllama, with the plug-in and without it."""

import dataclasses
import re
import subprocess

import gguf
import numpy as np
import pytest

VOCABULARY = 300


@pytest.fixture(scope="module")
def write(llama, random_model, tmp_path_factory):
    def write_model(mixture, split_every=0, **changes):
        """A random model, with the same values in f32.gguf beside it."""
        shape = random_model["Shape"](2, 256, 512, heads=4, kv_heads=2, vocabulary=VOCABULARY)
        folder = tmp_path_factory.mktemp("model")
        library = llama.programs / "libggml-base.so"
        shape = dataclasses.replace(shape, **changes)
        random_model["write_model"](folder / "m.gguf", library, shape, mixture, split_every)
        first = min(folder.iterdir())

        twin = gguf.GGUFWriter(folder / "f32.gguf", "llama")
        random_model["add_settings"](twin, shape)
        for part in sorted(folder.glob("m*")):
            for tensor in gguf.GGUFReader(part).tensors:
                twin.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
        random_model["finish"](twin)
        return first

    return write_model


@pytest.fixture(scope="module")
def model(write):
    return write("Q4_K_M")


@pytest.fixture(scope="module")
def generate(llama):
    def run(stock=False, variables=None, **settings):
        program = llama.build_dir / "tests/ggml/llama_generate"
        arguments = [f"{name}={value}" for name, value in settings.items()]
        return llama.run(program, *arguments, stock=stock, **(variables or {}))

    return run


@pytest.fixture
def logits(llama, generate, tmp_path):
    def run(model, stock=False, **settings):
        log = generate(stock, model=model, logits=tmp_path / "logits", **settings).stderr
        assert (llama.weight_mebibytes(log) > 0) != stock
        return np.fromfile(tmp_path / "logits", "f4").reshape(-1, VOCABULARY)

    return run


def errors(values, expected):
    return np.linalg.norm(values - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.fixture
def check(logits):
    def against_f32(model, device="", **settings):
        """Stock llama.cpp rounds x too, so its own distance from the f32 model is the bound."""
        exact = logits(model.with_name("f32.gguf"), stock=True, **settings)
        stock = errors(logits(model, stock=True, **settings), exact)
        ours = logits(model, device=device, **settings)
        # Both errors are random, and a rare token's is large, where two experts nearly tie.
        assert np.quantile(errors(ours, exact), 0.75) < 1.25 * np.quantile(stock, 0.75)
        return ours

    return against_f32


def test_a_trained_model_tells_the_same_story(llama, generate, stories):
    ours, stock = (generate(each, model=stories, prompt="Once upon a") for each in (False, True))
    assert llama.weight_mebibytes(ours.stderr) > 0
    assert ours.stdout.startswith(" time, there was a little")
    assert ours.stdout == stock.stdout


@pytest.mark.parametrize("mixture", ["Q4_0", "Q4_K_M", "Q2_K"])
def test_logits_are_as_close_as_stocks(write, check, mixture):
    check(write(mixture))


def test_f16_weights_take_x_as_it_is(write, logits):
    model = write("F16")
    exact = logits(model.with_name("f32.gguf"), stock=True)
    # The bound of an f32 product. Rounding x even to 16 bits would give 1e-4.
    assert np.median(errors(logits(model), exact)) < 2e-5


def test_experts(write, check):
    check(write("Q4_K_M", experts=6, chosen_experts=2))


def test_tied_embeddings_are_held_once(write, generate, check):
    model = write("Q8_0", is_tied=True)
    check(model)
    sizes = re.findall(r"model buffer size = *([\d.]+) MiB", generate(model=model, mmap=0).stderr)
    assert sum(map(float, sizes)) * 2**20 < 1.03 * model.stat().st_size


def test_no_weight_keeps_the_file_mapped(model, generate):
    assert "CPU_Mapped" in generate(stock=True, model=model).stderr
    assert "CPU_Mapped" not in generate(model=model).stderr


def test_flash_attention_stays_on(model, generate):
    assert "Flash Attention enabled" in generate(model=model).stderr


@pytest.mark.parametrize("settings", [{"mmap": 0}, {"threads": 1}, {"threads": 3}], ids=str)
def test_what_changes_no_bit(model, logits, settings):
    usual = logits(model)
    assert np.array_equal(logits(model, **settings), usual)


def test_split_files(write, model, logits):
    first = write("Q4_K_M", split_every=8)
    assert first.name == "m-00001-of-00003.gguf"
    assert np.array_equal(logits(first), logits(model))


def test_contexts_share_a_model_at_once(model, logits):
    alone = logits(model, threads=1)
    assert np.array_equal(logits(model, contexts=3, threads=1), np.tile(alone, (3, 1)))


def test_naming_the_device_leaves_the_cache_to_ggml(model, check):
    check(model, device="subtile-cpu", cache="q8_0")


@pytest.mark.parametrize("kind", ["F32", "Q8_0"])
def test_lora(model, random_model, logits, check, tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 32)
    random = np.random.default_rng(0)
    shapes = {
        "blk.0.attn_v": [(32, 256), (128, 32)],
        "blk.1.ffn_down": [(32, 512), (256, 32)],
        "token_embd": [(VOCABULARY, 32), (256, 32)],
    }
    for name, pair in shapes.items():
        for part, shape in zip("ab", pair, strict=True):
            values = gguf.quants.quantize(random.normal(0, 0.07, shape).astype("f4"), kind)
            writer.add_tensor(f"{name}.weight.lora_{part}", values, raw_dtype=kind)
    random_model["finish"](writer)

    adapted = check(model, lora=tmp_path / "lora.gguf")
    assert errors(adapted, logits(model)).min() > 0.2


def test_another_ggml_is_declined_and_llama_carries_on(llama, model, generate, tmp_path):
    (tmp_path / "version.c").write_text('const char* ggml_version(void) { return "0.9.5"; }')
    library = tmp_path / "version.so"
    subprocess.run(["cc", "-shared", "-fPIC", tmp_path / "version.c", "-o", library], check=True)
    log = generate(model=model, variables={"LD_PRELOAD": str(library)}).stderr
    (line,) = (line for line in log.splitlines() if line.startswith("subtile: "))
    assert "this is 0.9.5" in line
    assert "SUBTILE_LLAMA_SOURCE" in line
    assert llama.weight_mebibytes(log) == 0


def test_no_missing_function_stops_the_plug_in_from_declining(llama):
    """An older ggml lacks some that we call, and would refuse the library before it could speak."""
    command = ["nm", "--dynamic", "--undefined-only", llama.build_dir / "libggml-subtile.so"]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.findall(r" U (ggml_\w+)", symbols) == ["ggml_version"]
