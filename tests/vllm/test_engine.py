"""Small random models in vLLM give the log-probabilities that they give in Transformers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from test_checkpoints import arrays_of, pack_linears, write_folder
from test_gguf import write_gguf
from tiny_models import EXPERTS, QWEN_EXPERTS, TOKENS, make_model

import subtile
from subtile.torch import from_pretrained, swap
from subtile.torch._tensor import PackedTensor

vllm = pytest.importorskip("vllm")
# vLLM's attention has no smaller head. Half of the 160 inner features end inside a group of 32.
SIZES = {"head_dim": 32, "hidden_size": 128, "max_position_embeddings": 256}


def make(kind="llama", **settings):
    model = make_model(kind, **SIZES | settings)
    model.config.architectures = [type(model).__name__]
    return model


def packed_bytes(model):
    return sum(each.nbytes for each in model.parameters() if isinstance(each, PackedTensor))


@pytest.fixture
def start(monkeypatch):
    from vllm.distributed import cleanup_dist_env_and_memory

    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    engines = []

    def start_engine(path, options=None, **arguments):
        usual = {"quantization": "subtile", "dtype": "float32", "enforce_eager": True}
        usual |= {"max_model_len": 32, "max_num_batched_tokens": 32, "max_num_seqs": 2}
        usual |= {"skip_tokenizer_init": True, "max_logprobs": 96, "kv_cache_memory_bytes": 1 << 24}
        usual |= {"additional_config": {"subtile": options or {}}, "gpu_memory_utilization": 0.1}
        engines.append(vllm.LLM(str(path), **usual | arguments))
        return engines[-1]

    yield start_engine
    for engine in engines:
        engine.llm_engine.engine_core.shutdown()
    cleanup_dist_env_and_memory()


@torch.no_grad()
def assert_agrees(engine, model):
    """Over the whole vocabulary, after a prompt and after a step of decoding."""
    sampling = vllm.SamplingParams(temperature=0, max_tokens=2, logprobs=96, ignore_eos=True)
    (result,) = engine.generate({"prompt_token_ids": TOKENS[0].tolist()}, sampling, use_tqdm=False)
    output = result.outputs[0]
    got = torch.tensor([[step[token].logprob for token in range(96)] for step in output.logprobs])
    tokens = torch.cat([TOKENS, torch.tensor([output.token_ids[:1]])], 1)
    expected = model(tokens).logits[0, -2:].log_softmax(-1)
    assert (got - expected).abs().max() < 1e-3 * expected.std()


@pytest.mark.parametrize("family", ["gptq-act-order", "awq", "compressed-tensors"])
def test_quantised_folders(start, tmp_path, family):
    dense = make()
    write_folder(tmp_path, dense, *pack_linears(dense, family))
    engine = start(tmp_path)
    assert_agrees(engine, dense)
    assert engine.apply_model(packed_bytes)[0] > 0


def test_fp8_with_scales_of_activations(start, tmp_path):
    import ml_dtypes

    dense = make()
    arrays = arrays_of(dense)
    for name in [name for name in arrays if name.endswith("proj.weight")]:
        scale = np.abs(arrays[name]).max() / np.float32(448)
        codes = (arrays[name] / scale).astype(ml_dtypes.float8_e4m3fn)
        dense.get_parameter(name).copy_(torch.from_numpy(codes.astype("f4") * scale))
        arrays |= {
            name: codes,
            f"{name}_scale": scale,
            name.replace("weight", "input_scale"): scale,
        }
    write_folder(tmp_path, dense, arrays, {"quant_method": "fp8", "activation_scheme": "static"})
    assert_agrees(start(tmp_path), dense)


@pytest.mark.parametrize(
    ("kind", "architecture", "settings"),
    [
        ("llama", "llama", {"tie_word_embeddings": True}),
        ("mixtral", "llama", EXPERTS),
        ("qwen3_moe", "qwen3moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
    ],
)
def test_a_gguf_stays_packed(start, tmp_path, kind, architecture, settings):
    path = write_gguf(dense := make(kind, **settings), tmp_path / "model.gguf", architecture)
    engine = start(path)
    assert_agrees(engine, dense)
    assert 0.9 < engine.apply_model(packed_bytes)[0] / path.stat().st_size < 1.15


def test_a_saved_folder_whose_parts_differ_needs_no_flag(start, tmp_path):
    model = make("qwen3_moe", **QWEN_EXPERTS)
    swap(model, "q4_0", skip=["k_proj", "v_proj"])
    swap(model, "uint3g32", skip=["v_proj"])
    model.save_pretrained(tmp_path)
    assert_agrees(start(tmp_path, quantization=None), model)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"tensor_parallel_size": 2},
        {"tensor_parallel_size": 2, "enable_expert_parallel": True},
    ],
    ids=["one", "tensor", "expert"],
)
def test_quantised_on_load_by_one_rank_or_two(start, tmp_path, arguments):
    make("qwen3_moe", mlp_only_layers=[0], **QWEN_EXPERTS).save_pretrained(tmp_path)
    options = {"format": "q4_0", "skip": ["layers.1.*o_proj"], "embeddings": True}
    assert_agrees(start(tmp_path, options, **arguments), from_pretrained(tmp_path, **options))


def test_two_ranks_share_a_gguf(start, tmp_path):
    path = write_gguf(dense := make("mixtral", **EXPERTS), tmp_path / "model.gguf", "llama")
    assert_agrees(start(path, tensor_parallel_size=2), dense)


def test_compiled(start, tmp_path):
    make(num_hidden_layers=1).save_pretrained(tmp_path)
    assert_agrees(start(tmp_path, enforce_eager=False), from_pretrained(tmp_path, "int8g128"))


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"rotation": "hadamard"}, lambda arrays: None, "rotation"),
        ({}, lambda a: a.update({"model.layers.0.mlp.down_proj.bias": np.ones(128, "f4")}), "bias"),
        ({}, lambda a: [a.pop(n) for n in [*a] if "1.self_attn.k_proj" in n], r"1\..*qkv_proj"),
        ({}, lambda arrays: arrays.pop("model.norm.weight"), r"model\.norm"),
    ],
)
def test_another_model_is_refused_by_name(start, tmp_path, settings, change, message):
    arrays, usual = pack_linears(dense := make(), "gptq")
    change(arrays)
    write_folder(tmp_path, dense, arrays, usual | settings)
    with pytest.raises((subtile.Error, ValueError), match=message):
        start(tmp_path)


def test_bad_options_are_refused_by_name(start, tmp_path):
    make().save_pretrained(tmp_path)
    for options, arguments, message in [
        ({"fromat": "q4_0"}, {}, "'fromat'.*format"),
        ({"format": "q9_0"}, {}, "q9_0"),
        ({}, {"load_format": "dummy"}, "dummy"),
    ]:
        with pytest.raises(subtile.Error, match=message):
            start(tmp_path, options, **arguments)


def test_without_the_flag_nothing_changes_and_another_release_is_refused(tmp_path):
    make().save_pretrained(tmp_path)
    program = f"""
import sys, vllm.v1.engine.async_llm, subtile.vllm
before = set(sys.modules)
subtile.vllm.register()
print(sorted(sys.modules.keys() - before))
config = vllm.EngineArgs({str(tmp_path)!r}).create_engine_config()
assert config.quant_config is None and config.load_config.load_format == "auto"
assert "subtile.torch" not in sys.modules
vllm.__version_tuple__, vllm.__version__ = (0, 99, 0), "0.99.0"
subtile.vllm.register.__wrapped__()
vllm.EngineArgs({str(tmp_path)!r}, quantization="subtile").create_engine_config()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "['subtile.vllm._config']" in result.stdout
    assert "subtile supports vLLM 0.32 to 0.36, not 0.99.0" in result.stderr
