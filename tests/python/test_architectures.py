"""Tiny models of Transformers' architectures are quantised on load, saved and loaded again.

A few run by default, and all of them with `SUBTILE_TEST_ALL=1`.
"""

import inspect
import os

import pytest
import torch
import transformers
from judging import error_of
from small_configs import small_config
from tiny_models import TOKENS, dense_share, rounded_like

from subtile.torch import SubtileConfig

# By task. Each multiplies by its weights, or names them in a file, in a way of its own.
FEW = {
    "CausalLM": "falcon gemma3_text gpt2 gpt_neox gpt_oss jetmoe llama4_text mamba mixtral",
    "MaskedLM": "mobilebert",
    "Seq2SeqLM": "t5",
    "ImageTextToText": "qwen2_5_vl",
    "ImageClassification": "siglip",
    "SpeechSeq2Seq": "whisper",
    "CTC": "wavlm",
}
# DBRX keeps all experts' rows in plain matrices, and XLNet's attention is `einsum` over parameters.
# I-BERT's layers are quantisers of its own.
PARTLY_DENSE = ("dbrx", "ibert", "xlnet")
MOST_VALUES = 30_000_000


def auto_class(task):
    return getattr(transformers, f"AutoModelFor{task}")


def kinds_of(task):
    if os.environ.get("SUBTILE_TEST_ALL"):
        return sorted(auto_class(task)._model_mapping._model_mapping)
    return FEW[task].split()


def make_dense(task, kind, folder):
    torch.manual_seed(0)
    try:
        config = small_config(transformers.AutoConfig.for_model(kind))
        with torch.device("meta"):
            values = auto_class(task).from_config(config).num_parameters()
        if values > MOST_VALUES:
            raise ValueError(f"it still has {values} values")
        dense = auto_class(task).from_config(config, dtype=torch.float32).eval()
        dense.save_pretrained(folder)
        dense, loading = type(dense).from_pretrained(folder, output_loading_info=True)
        if loading["missing_keys"]:
            raise ValueError("Transformers does not load what it saved")
        if not logits(dense).abs().max() > 1e-20:
            raise ValueError("its logits underflow")
    except Exception as error:
        if kind in FEW[task].split():
            raise
        pytest.skip(f"no small dense {kind} could be made: {str(error)[:60]!r}")
    return dense


def inputs_of(model):
    """A prompt and one token, an image, or sound."""
    config, name = model.config, model.main_input_name
    if name == "pixel_values":
        size = getattr(getattr(config, "vision_config", config), "image_size", 64)
        calls = [{name: torch.randn(1, 3, *([size] * 2 if isinstance(size, int) else size))}]
    elif name == "input_values":
        calls = [{name: torch.randn(1, 4000)}]
    elif name == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 32)
        calls = [{name: torch.randn(1, getattr(config, "num_mel_bins", 80), frames)}]
    else:
        calls = [{"input_ids": TOKENS}, {"input_ids": TOKENS[:, :1]}]
    rest = {"use_cache": False} if name == "input_ids" else {}
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        rest["decoder_input_ids"] = TOKENS
    return [call | rest for call in calls]


@torch.no_grad()
def logits(model):
    torch.manual_seed(0)
    return torch.cat([model(**inputs).logits.flatten() for inputs in inputs_of(model)])


@pytest.mark.parametrize(("task", "kind"), [(t, kind) for t in FEW for kind in kinds_of(t)])
def test_quantise_save_and_load(tmp_path, recwarn, task, kind):
    dense = make_dense(task, kind, tmp_path / "dense")
    config = SubtileConfig("int4g32", skip=(), embeddings=True)
    model = type(dense).from_pretrained(tmp_path / "dense", quantization_config=config)
    assert dense_share(model) < 0.2 or kind in PARTLY_DENSE
    assert not any("another library" in str(each.message) for each in recwarn)
    result = logits(model)
    assert error_of(result, logits(rounded_like(dense, model))) < 2e-5
    model.save_pretrained(tmp_path / "packed")
    assert torch.equal(logits(type(dense).from_pretrained(tmp_path / "packed")), result)
