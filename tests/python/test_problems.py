"""A model is understood whole or refused: its methods, its settings and each of its tensors."""

import pickle

import layers
import numpy as np
import pytest
import raw_files as raw
from layers import NAME, WEIGHT, awq, fp8, gptq, packed
from numpy.testing import assert_allclose

import subtile as package  # `subtile` is the fixture that runs the command.

ONES = np.ones(128, np.float32)


def transforms(*locations, **more):
    steps = [{"targets": ["Linear"], "location": location} for location in locations]
    return {"config_groups": {"R4": {"type": "hadamard", "apply": steps, **more}}}


REFUSED = {
    "quant_method 'paroquant'": awq().with_config(quant_method="paroquant"),
    "quant_method 'bitnet'": layers.Layer({".weight": ONES}, {"quant_method": "bitnet"}, ONES),
    "'rotation', which is 'hadamard'": gptq().with_config(rotation="hadamard"),
    "'adapter'": gptq().with_config(dynamic={"+:.*": {"adapter": {"rank": 8}}}),
    "'rotation_config'": gptq().with_config(extra_config={NAME: {"rotation_config": {"a": 1}}}),
    "'spinquant_config'": gptq().with_config(spinquant_config={"r4": True}),
    "'of_next_year'": fp8((16, 32)).with_config(of_next_year=True),
    "'moe_sparsity_config'": packed().with_config(moe_sparsity_config={"method": "novice"}),
    "'sparse-24-bitmask'": packed().with_config(sparsity_config={"format": "sparse-24-bitmask"}),
    "type 'codebook'": packed().with_config(**layers.compressed_config({"type": "codebook"})),
    "quant_algo 'nvfp4_svd'": layers.nvfp4(True).with_config(quant_algo="NVFP4_SVD"),
    "algo_config 'rotation'": fp8((16, 32)).with_config(algo_config=[{"name": "rotation"}]),
    **{
        f"location '{location}'": packed().with_config(transform_config=transforms(location))
        for location in ("input", "output", "k_cache", "q_attn")
    },
    "location 'weight_input'": packed().with_config(
        transform_config=transforms("weight_input", requires_grad=True)
    ),
    "channel_scales": gptq().with_arrays({".channel_scales": ONES}),
    "pre_quant_scale": packed().with_arrays({".pre_quant_scale": ONES}),
    "lora_A": layers.bitsandbytes().with_arrays({".lora_A.weight": ONES}),
    "weight_zero_point": fp8((16, 32)).with_arrays({".weight_zero_point": ONES}),
    "weight_scale'": layers.Layer({".weight": ONES, ".weight_scale": ONES}, packed().config, ONES),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_implemented_is_refused_by_name(subtile, tmp_path, cause):
    model = package.load(REFUSED[cause].write(tmp_path / "model"))
    assert cause in model.problems[0]
    with pytest.raises(package.Error, match=cause):
        model.check()
    assert model[WEIGHT].size > 0
    for output in ("out/", "out.safetensors"):
        assert cause in subtile.error("convert", tmp_path / "model", tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_command_shows_a_refused_model_and_its_arrays(subtile, tmp_path):
    layer = gptq().with_config(rotation="hadamard")
    assert "'rotation'" in subtile.text("inspect", layer.write(tmp_path), "--device", "cpu")
    subtile.text("convert", tmp_path, tmp_path / "w.npy", "--tensor", WEIGHT)
    assert_allclose(np.load(tmp_path / "w.npy"), layer.values)


ACCEPTED = {
    "AutoGPTQ": gptq().with_config(damp_percent=0.1, model_file_base_name="m", true_sequential=1),
    "Optimum": gptq().with_config(dataset="c4", use_exllama=True, exllama_config={"version": 1}),
    "GPTQModel": gptq().with_config(meta={"quantizer": ["x"]}, rotation=None, activation="w4afp8"),
    "AutoAWQ": awq().with_config(zero_point=True, do_fuse=False, modules_to_not_convert=["gate"]),
    "unknown but off": gptq().with_config(a=None, b=False, c={}, d=[], e="none", f=0),
    "folded transforms": packed().with_config(
        transform_config=transforms("weight_input", "weight_output"), sparsity_config={}
    ),
    "activations and the cache": fp8((16, 32))
    .with_config(activation_scheme="static", kv_cache_scheme={"num_bits": 8})
    .with_arrays({".input_scale": ONES[:1], ".k_scale": ONES[:1], ".bias": ONES}),
    "unused zero points": fp8((16, 32)).with_arrays({".weight_zero_point": 0 * ONES}),
    "Quark": fp8((16, 32)).with_config(quant_method="quark", algo_config=[{"name": "awq"}]),
}


@pytest.mark.parametrize(
    "layer", (ACCEPTED | layers.EVERY_KIND).values(), ids=ACCEPTED | layers.EVERY_KIND
)
def test_an_ordinary_model_has_no_problem(tmp_path, layer):
    assert package.load(layer.write(tmp_path)).problems == []


def test_published_checkpoints_have_no_problem(sample_files):
    configurations = list(sample_files.glob("public/*/config.json"))
    assert configurations
    for path in configurations:
        assert package.load(path).problems == []


def test_only_harmless_tensors_may_go_unused(tmp_path):
    harmless = {"a.bias": 0 * ONES, "a.input_scale": ONES, "rotary_emb.inv_freq": ONES}
    harmless |= {"attn.bias": np.ones((1, 1, 2, 2), np.float32), "act.scales": ONES}
    needed = {"b.bias": np.float32([0, 1e-9]), "mlp.act.scales": 2 * ONES, "b.weight": 0 * ONES}
    package.save(tmp_path / "a.safetensors", harmless | needed)
    model = package.load(tmp_path / "a.safetensors")
    model.check(unused=harmless)
    assert {name for name in model if model.is_harmless(name)} == set(harmless)
    for name in needed:
        with pytest.raises(package.Error, match=f"no place for the tensor '{name}'"):
            model.check(unused=[*harmless, name])


@pytest.mark.parametrize(
    ("scale_shape", "spread"), [((), ()), ((3,), (3, 1, 1)), ((3, 48), (3, 1, 48))]
)
def test_modelopts_fused_experts_keep_their_name_and_shape(tmp_path, scale_shape, spread):
    codes = raw.normal(3, 32, 48).astype(layers.E4M3)
    scales = np.asarray(np.random.default_rng(0).uniform(1, 2, scale_shape), np.float32)
    arrays = {"": codes, "_weight_scale": scales}
    layer = layers.Layer(arrays, {"quant_method": "modelopt", "quant_algo": "FP8"}, None)
    model = package.load(layer.write(tmp_path))
    assert (list(model), model.problems) == ([NAME], [])
    expected = codes.astype(np.float32) * scales.reshape(spread)
    assert_allclose(np.asarray(package.dequantize(model[NAME])), expected, rtol=2**-23)


KEYS = {"block_count": 2, "attention.head_count": 4, "attention.head_count_kv": 2}
KEYS |= {"rope.freq_base": 5e5, "attention.layer_norm_rms_epsilon": 1e-5}
ROPE = {"rope_type": "default", "rope_theta": 5e5}
CONFIG = {"model_type": "llama", "num_hidden_layers": 2, "num_attention_heads": 4}
CONFIG |= {"num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_parameters": ROPE}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}


def gguf_model(folder, keys, tensors=None, prefix="llama."):
    def configure(writer):
        adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        for key, value in keys.items():
            adders[type(value)](prefix + key, value)

    tensors = {name: (values, "F32") for name, values in (tensors or {"w": ONES}).items()}
    raw.write_with_gguf_package(folder / "a.gguf", tensors, configure)
    return package.load(folder / "a.gguf")


@pytest.mark.parametrize(
    ("keys", "config", "cause"),
    [
        (
            {"block_count": 4},
            {},
            "block_count is 4, but the configuration's num_hidden_layers is 2",
        ),
        ({"attention.head_count": 8}, {}, "num_attention_heads"),
        ({}, {"num_key_value_heads": 1}, "head_count_kv"),
        ({}, {"rms_norm_eps": 1e-6}, "rms_norm_eps"),
        ({"rope.freq_base": 1e4}, {}, "rope_theta"),
        ({}, {"rope_parameters": None, "rope_theta": 1e4}, "rope_theta"),
        (YARN, {}, "rope.scaling.type is 'yarn'"),
        ({}, {"rope_parameters": ROPE | {"rope_type": "linear"}}, "rope.scaling.type is 'none'"),
        (YARN, {"rope_parameters": ROPE | {"rope_type": "yarn", "factor": 2}}, "factor is 2"),
        ({"expert_used_count": 2}, {"num_experts_per_tok": 4}, "expert_used_count"),
        ({}, {"model_type": "gemma"}, "architecture"),
        ({}, {"hidden_act": "gelu"}, "hidden_act"),
        ({}, {"text_config": CONFIG | {"num_hidden_layers": 3}}, "block_count"),
        ({}, {"model_type": "mistral"}, None),
        ({"block_count": 3, "nextn_predict_layers": 1}, {}, None),
        (YARN, {"rope_parameters": ROPE | {"rope_type": "yarn", "factor": 4}}, None),
    ],
)
def test_a_gguf_must_agree_with_its_configuration(tmp_path, keys, config, cause):
    model = gguf_model(tmp_path, KEYS | keys)
    if cause is None:
        model.check(config=CONFIG | config)
    else:
        with pytest.raises(package.Error, match=cause):
            model.check(config=CONFIG | config)


def test_a_ggufs_rope_factors_must_be_the_configurations(tmp_path):
    transformers = pytest.importorskip("transformers")
    rope = ROPE | {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 1024}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = transformers.LlamaConfig(head_dim=64, rope_parameters=rope)
    scaled = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()
    factors = np.float32(5e5 ** (-np.arange(32) / 32) / scaled)
    model = gguf_model(tmp_path, KEYS, {"rope_freqs.weight": factors})
    model.check(config=CONFIG | {"rope_parameters": rope}, unused=["rope_freqs.weight"])
    for other in (ROPE, rope | {"factor": 8.0}):
        with pytest.raises(package.Error, match="rope_freqs"):
            model.check(config=CONFIG | {"rope_parameters": other})


def test_a_ggufs_rotation_is_kept_or_refused(subtile, tmp_path):
    model = gguf_model(tmp_path, {"version": 1}, prefix="prism.hadamard.")
    assert "prism.hadamard.version" in model.problems[0]
    assert "hadamard" in subtile.error("convert", tmp_path / "a.gguf", tmp_path / "b.safetensors")
    subtile.text("convert", tmp_path / "a.gguf", tmp_path / "b.gguf")
    assert package.load(tmp_path / "b.gguf").problems == model.problems


def test_an_absent_name_is_searched_for_only_when_its_error_is_shown(tmp_path):
    package.save(tmp_path / "a.gguf", {"up.weight": ONES})
    model = package.load(tmp_path / "a.gguf")
    assert model.get("up.bias") is None
    with pytest.raises(KeyError) as caught:
        model["up.bias"]
    assert caught.value.args == ("the model has no tensor 'up.bias'",)
    assert "the nearest are 'up.weight'" in str(pickle.loads(pickle.dumps(caught.value)))
