"""The quantiser under Transformers' own loading and saving, and under PEFT."""

import copy
import json
import runpy
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers
from judging import assert_close, error_of
from tiny_models import (
    EXPERTS,
    QWEN_EXPERTS,
    SIZES,
    TOKENS,
    assert_same_logits,
    block_linears,
    dense_share,
    formats_of,
    make_model,
    packed_of,
    rounded_like,
)
from transformers import AutoModelForCausalLM

import subtile
from subtile.torch import SubtileConfig, from_pretrained, swap


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("dense")
    make_model(tie_word_embeddings=True).save_pretrained(path)
    return path


def load(folder, format="int4g32", **options):
    config = SubtileConfig(format)
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, **options)


def test_quantises_as_it_loads(folder, device):
    dense, model = make_model(tie_word_embeddings=True), load(folder, device_map=device)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_logits(model, rounded_like(dense, model))
    packed = sum(each.weights.bytes for each in block_linears(model).values())
    replaced = sum(each.weight.nbytes for each in block_linears(dense).values())
    assert model.get_memory_footprint() == pytest.approx(
        dense.get_memory_footprint() - replaced + packed
    )
    expected = rounded_like(dense, model)
    assert not packed_of(model.dequantize())
    assert_same_logits(model, expected)


def test_no_more_than_one_dense_layer_is_held(folder, monkeypatch):
    quantize, seen = subtile.quantize, []

    def watch(array, format):
        assert all(each.expired() for each in seen)
        seen.append(torch.multiprocessing.reductions.StorageWeakRef(array.untyped_storage()))
        return quantize(array, format)

    config = SubtileConfig("q4_0")
    monkeypatch.setattr(subtile, "quantize", watch)
    AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, dtype=torch.bfloat16)
    assert len(seen) == 14


def test_offloaded_layers_stay_dense(folder, tmp_path):
    outer = dict.fromkeys(
        ["lm_head", "model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu"
    )
    places = outer | {"model.layers.0": "cpu", "model.layers.1": "disk"}
    with pytest.warns(UserWarning, match="7 layers stay dense.*offloads"):
        model = load(folder, device_map=places, offload_folder=tmp_path)
    assert len(packed_of(model)) == 7
    assert_same_logits(model, rounded_like(make_model(tie_word_embeddings=True), model))


def test_bad_settings_and_weights_are_named(folder, tmp_path):
    with pytest.raises(subtile.Error, match="int9g32"):
        SubtileConfig("int9g32")
    with pytest.raises(subtile.Error, match=r"down_proj.*\[64, 192\].*\[64, 160\]"):
        load(folder, intermediate_size=192)
    dense = make_model()
    dense.model.layers[1].mlp.up_proj.weight[3, 4] = torch.nan
    dense.save_pretrained(tmp_path)
    with pytest.raises(subtile.Error, match=r"layers.1.mlp.up_proj"):
        load(tmp_path)


def test_the_class_is_the_one_that_the_folder_names(tmp_path):
    sizes = {
        "d_model": 64,
        "encoder_ffn_dim": 96,
        "decoder_ffn_dim": 96,
        "decoder_start_token_id": 1,
    }
    sizes |= {
        f"{side}_{n}": 2 for side in ("encoder", "decoder") for n in ("layers", "attention_heads")
    }
    tokens = {name: SIZES[name] for name in SIZES if name.endswith("token_id")}
    speech = transformers.WhisperConfig(vocab_size=96, max_source_positions=8, **sizes, **tokens)
    for dense, inputs in [
        (
            transformers.WhisperForConditionalGeneration(speech),
            {"input_features": torch.randn(1, 80, 16), "decoder_input_ids": TOKENS[:, :1]},
        ),
        (
            transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES)),
            {"input_ids": TOKENS},
        ),
        (
            transformers.ViTForImageClassification(transformers.ViTConfig(**SIZES, image_size=16)),
            {"pixel_values": torch.randn(1, 3, 16, 16)},
        ),
    ]:
        dense.eval().save_pretrained(path := tmp_path / type(dense).__name__)
        usual = {"revision": "main", "local_files_only": True, "attn_implementation": "eager"}
        model = from_pretrained(path, "q8_0", dtype="auto", **usual)
        assert type(model) is type(dense)
        assert packed_of(model) and not any("classifier" in name for name in packed_of(model))
        with torch.no_grad():
            assert_close(model(**inputs).logits, rounded_like(dense, model)(**inputs).logits)


@pytest.mark.parametrize(
    ("kind", "settings", "format"),
    [("llama", {"tie_word_embeddings": True}, "uint3g32"), ("qwen3_moe", QWEN_EXPERTS, "nf4")],
)
def test_saved_models_load_again(tmp_path, kind, settings, format):
    model = make_model(kind, **settings)
    formats = swap(model, format, embeddings=True, activations="int8")
    assert dense_share(model) < 0.01
    model.save_pretrained(tmp_path, max_shard_size="20kB")
    assert subtile.load(tmp_path)["model.embed_tokens.weight"].format == format
    for again in (AutoModelForCausalLM.from_pretrained(tmp_path), from_pretrained(tmp_path)):
        assert formats_of(again) == formats
        assert torch.equal(again(TOKENS).logits, model(TOKENS).logits)

    # Transformers without subtile passes over a method that it does not know.
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"]["quant_method"] = "unknown"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_folder_that_version_0_1_saved(tmp_path):
    """It has each layer's entry of the state dict, and no `quantization_config`."""
    model = make_model()
    model.config.save_pretrained(tmp_path)
    swap(model, "int4g32")
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_same_logits(from_pretrained(tmp_path), model)
    with pytest.raises(subtile.Error, match=r"subtile\.torch\.from_pretrained"):
        load(tmp_path)


@pytest.mark.parametrize("packs_first", [True, False])
@pytest.mark.filterwarnings("ignore:.*are now q8_0")
def test_lora_trains_saves_loads_and_merges(folder, tmp_path, device, packs_first):
    lora = peft.LoraConfig(r=4, target_modules="all-linear")
    if packs_first:
        model = peft.get_peft_model(load(folder, device_map=device), lora)
    else:
        model = peft.get_peft_model(make_model(tie_word_embeddings=True).to(device), lora)
        assert len(swap(model, "int4g32")) == 14
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    assert len(trained) == 28 and all("lora_" in name for name in trained)

    tokens, optimizer = TOKENS.to(device), torch.optim.Adam(trained.values(), lr=2e-3)
    before = model(tokens, labels=tokens)
    for _ in range(8):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    model.eval().save_pretrained(tmp_path)
    with torch.no_grad():
        after = model(tokens, labels=tokens)
        assert after.loss < before.loss
        again = peft.PeftModel.from_pretrained(load(folder, device_map=device), tmp_path)
        assert_close(again(tokens).logits, after.logits)
        merged = again.merge_and_unload()
        assert len(packed_of(merged)) == 14
        effect = error_of(before.logits, after.logits)
        assert error_of(merged(tokens).logits, after.logits) < effect / 5


def test_transformers_loads_an_adapter_itself(folder, tmp_path):
    lora = peft.LoraConfig(r=4, target_modules=["k_proj", "up_proj"], init_lora_weights=False)
    model = load(folder)
    dense = peft.get_peft_model(rounded_like(make_model(tie_word_embeddings=True), model), lora)
    dense.eval().save_pretrained(tmp_path)
    model.load_adapter(tmp_path)
    assert_same_logits(model, dense)


def test_an_exported_model_runs_once_loaded(tmp_path):
    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, tokens):
            return self.model(tokens, use_cache=False).logits

    dense = make_model("qwen3_moe", num_hidden_layers=1, **QWEN_EXPERTS)
    model = copy.deepcopy(dense)
    swap(model, "q4_0", embeddings=True)
    expected = rounded_like(dense, model)(TOKENS).logits
    with torch.no_grad():
        torch.export.save(torch.export.export(Logits(model), (TOKENS,)), tmp_path / "model.pt2")
    del model
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(TOKENS), expected)


def test_what_version_0_2_stored():
    runpy.run_path(Path(__file__).parents[1] / "compat/package_0_2.py")


@pytest.mark.parametrize(("kind", "settings"), [("qwen2", {}), ("gpt_oss", EXPERTS)])
def test_a_file_whose_arrays_are_not_aligned(tmp_path, kind, settings):
    """Early releases of safetensors did not pad the header, and the biases are mapped in place."""
    dense = make_model(kind, **settings)
    dense.save_pretrained(tmp_path)
    data = (tmp_path / "model.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    longer = (size + 1).to_bytes(8, "little") + data[8 : 8 + size] + b" " + data[8 + size :]
    (tmp_path / "model.safetensors").write_bytes(longer)
    model = type(dense).from_pretrained(tmp_path, quantization_config=SubtileConfig("int4g32"))
    assert_same_logits(model, rounded_like(dense, model))
