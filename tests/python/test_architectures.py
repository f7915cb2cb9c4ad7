"""Tiny models of Transformers' architectures are quantised on load, saved and loaded again.

A few run by default, and all of them with `SUBTILE_TEST_ALL=1`.
"""

import os

import pytest
import torch
import transformers
from any_model import logits, make_small
from judging import error_of
from tiny_models import dense_share, rounded_like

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


def auto_class(task):
    return getattr(transformers, f"AutoModelFor{task}")


def kinds_of(task):
    if os.environ.get("SUBTILE_TEST_ALL"):
        return sorted(auto_class(task)._model_mapping._model_mapping)
    return FEW[task].split()


def make_dense(task, kind, folder):
    try:
        dense = make_small(kind, auto_class(task))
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
