"""Experts that no one packed tensor holds: each with its own act-order, or in two formats."""

import copy
import io

import gguf
import peft
import pytest
import torch
import transformers
from judging import assert_close
from safetensors.torch import load_file, save_file
from test_checkpoints import write_mixtral
from test_gguf import write_gguf
from tiny_models import EXPERTS, TOKENS, assert_same_logits, dense_share, make_model

from subtile.torch import _operators, from_pretrained, swap

pytestmark = pytest.mark.filterwarnings("error:.*stay dense")
GATE_UP = "model.layers.0.mlp.experts.gate_up_proj"


def make_blank():
    return make_model("mixtral", num_hidden_layers=1, **EXPERTS)


@pytest.fixture(params=["act-order", "two formats"])
def stored(request, tmp_path):
    """A checkpoint's path, and a dense model with its values."""
    if request.param == "act-order":
        return tmp_path, write_mixtral(tmp_path, "gptq-act-order")
    dense = make_blank()
    return write_gguf(
        dense, tmp_path / "model.gguf", "llama", gguf.GGMLQuantizationType.Q4_0
    ), dense


def assert_packed_and_right(model, dense):
    assert dense_share(model) < 0.01
    assert_same_logits(model, dense)


def test_they_run_without_being_decoded(monkeypatch, stored, device):
    path, dense = stored
    monkeypatch.delattr(_operators, "dequantize")
    assert_packed_and_right(from_pretrained(path, device=device, dtype=torch.float32), dense)


def test_swap_takes_them_and_names_their_formats(stored):
    (path, dense), model = stored, make_blank()
    for _ in range(2):
        formats = swap(model, checkpoint=path)
        assert formats[GATE_UP] in ("q4_0+q8_0", "gptq4g32-gidx")
        assert_packed_and_right(model, dense)


def test_a_saved_folder_opens_only_with_subtile(stored, tmp_path):
    (path, dense), saved = stored, tmp_path / "saved"
    from_pretrained(path).save_pretrained(saved, max_shard_size="20KB")
    for load in (from_pretrained, transformers.AutoModelForCausalLM.from_pretrained):
        assert_packed_and_right(load(saved), dense)
    # Without this array of the wrong shape, another reader would leave the experts random.
    arrays = {n: a for file in saved.glob("*.safetensors") for n, a in load_file(file).items()}
    assert arrays[GATE_UP].dim() == 1


def test_pickles_copies_and_state_dicts(stored, tmp_path):
    (path, dense), file = stored, io.BytesIO()
    model = from_pretrained(path)
    torch.save(model, file)
    assert_packed_and_right(torch.load(io.BytesIO(file.getvalue()), weights_only=False), dense)
    assert_packed_and_right(copy.deepcopy(model), dense)

    model.load_state_dict(model.state_dict())
    assert_packed_and_right(model, dense)
    save_file(model.state_dict(), tmp_path / "state.safetensors")
    blank = make_blank()
    swap(blank, checkpoint=tmp_path / "state.safetensors")
    assert_packed_and_right(blank, dense)


def test_transformers_own_loop_and_dequantize(stored):
    path, dense = stored
    model = from_pretrained(path)
    model.set_experts_implementation("eager")
    assert_same_logits(model, dense)
    model.dequantize()
    assert_close(model.get_parameter(GATE_UP), dense.get_parameter(GATE_UP))


def test_gradients_pass_through_them(stored):
    path, dense = stored
    gradients = []
    for each in (from_pretrained(path), dense):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
        adapted = peft.get_peft_model(each, config)
        adapted(TOKENS, labels=TOKENS).loss.backward()
        gradients.append(next(p.grad for p in adapted.parameters() if p.requires_grad))
    assert_close(*gradients)


def test_they_run_in_a_compiled_model(stored):
    path, dense = stored
    assert_same_logits(torch.compile(from_pretrained(path), backend="aot_eager"), dense)
    torch.compiler.reset()  # A frame whose graph broke would be skipped in later tests too.
