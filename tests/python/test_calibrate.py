"""`subtile.calibrate` on small random models, judged by Transformers and by `subtile.convert`."""

import json
import random
import re
import sys

import gguf
import pytest
import tokenizers
import torch
import transformers
from any_model import make_small
from test_gguf import converted

import subtile
import subtile.torch
from subtile.calibrate import calibrate
from subtile.calibrate.__main__ import main
from subtile.calibrate._covariance import Moments

LETTERS = [chr(code) for code in range(33, 127)] + ["Ġ", "Ċ", "ab", "cd"]
CONTEXT = 64
WORDS = ["the", "kettle", "boils", "water", "when", "a", "current", "heats", "its", "coil."]
TEXT = " ".join(random.Random(0).choices(WORDS, k=400))


def make_tokenizer():
    vocabulary = {letter: index for index, letter in enumerate(LETTERS)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b"), ("c", "d")]))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def write_folder(model, path):
    model.save_pretrained(path)
    make_tokenizer().save_pretrained(path)
    return path


def write_gguf(model, path):
    architecture, config = model.config.model_type, model.config
    if architecture == "granitemoe":
        pytest.importorskip("transformers", minversion="5.27")  # 5.17 cannot read its tokenizer.
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if architecture == "granitemoe":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(LETTERS)
    writer.add_token_merges(["a b", "c d"])
    for name, tensor in converted(model, architecture):
        data = tensor.detach().contiguous().numpy()
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            halves = data.reshape(config.num_attention_heads, 2, -1, data.shape[1])
            data = halves.swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def make_granite():
    torch.manual_seed(0)
    config = transformers.GraniteMoeConfig(
        **{"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2},
        **{"num_attention_heads": 4, "num_local_experts": 4, "num_experts_per_tok": 2},
        **{"attention_multiplier": 3.0, "embedding_multiplier": 2.0, "residual_multiplier": 0.7},
        logits_scaling=0.5,
        tie_word_embeddings=True,
    )
    return transformers.GraniteMoeForCausalLM(config).eval()


@torch.no_grad()
def divergence(path, dense, report):
    """On the chunks that were held out, with all of each model in memory."""
    tokens = torch.tensor(make_tokenizer()(TEXT).input_ids)
    tokens = tokens[: len(tokens) // CONTEXT * CONTEXT][-report.held_out_tokens :]
    wanted, got = (
        model(tokens.view(-1, CONTEXT)).logits[:, CONTEXT // 2 :].log_softmax(-1)
        for model in (dense, subtile.torch.from_pretrained(path))
    )
    return float((wanted.exp() * (wanted - got)).sum(-1).mean())


@pytest.mark.parametrize(
    ("kind", "suffix", "format"),
    [
        ("llama", ".gguf", "q4_0"),
        ("granitemoe", ".gguf", "iq4_nl"),
        ("llama", "", "nf4"),
        ("mixtral", "", "int3g32"),
        ("mpt", "", "uint4g32"),  # Its blocks return tuples.
        ("gemma3_text", "", "nvfp4"),  # Its blocks differ in their masks and positions.
    ],
)
def test_writes_the_same_formats_with_nearer_outputs(tmp_path, device, kind, suffix, format):
    dense = make_granite() if kind == "granitemoe" else make_small(kind)
    if suffix and not dense.config.tie_word_embeddings:
        # Both sides round this table plainly, and that alone would be half of their divergence.
        table = dense.get_input_embeddings().weight.data
        table.copy_(torch.from_dlpack(subtile.dequantize(subtile.quantize(table, format))))
    source, ours, plain = (tmp_path / f"{name}{suffix}" for name in ("source", "ours", "plain"))
    (write_gguf if suffix else write_folder)(dense, source)
    report = calibrate(source, ours, format, TEXT, context=CONTEXT, device=device)
    subtile.convert(source, plain, format, quantizer=lambda _, w, own: subtile.quantize(w, own))

    assert subtile.load(ours).tensors == subtile.load(plain).tensors
    assert set(report.plain) <= {"token_embd.weight"}
    assert report.kl_divergence == pytest.approx(divergence(ours, dense, report), rel=0.03)
    assert report.kl_divergence < 0.6 * divergence(plain, dense, report)
    assert sorted(tmp_path.iterdir()) == [ours, plain, source]


@pytest.mark.parametrize(("size", "share"), [(1e-3, 0.25), (1e4, 0.33)])
def test_first_tokens_count_alike_at_any_size(size, share):
    x = torch.zeros(1000, 2)
    x[1:, 0], x[0, 1] = 1, size
    moments = Moments.zeros(1, 2, x.device)
    moments.add(x)
    moments.add_sinks(x[:1])
    others, first = moments.sums[0].diagonal()
    assert first / others == pytest.approx(share, abs=0.001)


def test_a_short_text_does_not_push_errors_to_where_other_texts_look():
    """Two texts share eight strong directions, and each has weaker ones of its own."""
    torch.manual_seed(0)
    shared, weights = torch.randn(8, 256) / 2, torch.randn(64, 256)
    own, other = (
        torch.randn(512, 8) @ shared + 0.2 * torch.randn(512, 128) @ torch.randn(128, 256)
        for _ in range(2)
    )
    moments = Moments.zeros(1, 256, own.device)
    moments.add(own)

    def error(covariance):
        rounded = subtile.dequantize(subtile.quantize(weights, "q4_0", covariance=covariance))
        return ((torch.from_dlpack(rounded) - weights) @ other.T).square().sum()

    assert error(moments.covariance()[0]) < 0.9 * error(own.T @ own)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments, text=TEXT):
        (tmp_path / "text").write_bytes(text.encode("utf-8-sig"))
        words = [*map(str, arguments), "--text", str(tmp_path / "text"), "--device", "cpu"]
        monkeypatch.setattr(sys, "argv", ["calibrate", *words])
        return main(), *capsys.readouterr()

    return run


def test_reports_an_expert_that_no_token_reached(tmp_path, command):
    dense = make_granite()
    with torch.no_grad():  # Every token has a large first column, which the last expert shuns.
        dense.model.embed_tokens.weight[:, 0] = 1
        dense.model.layers[0].block_sparse_moe.router.weight[3, 0] = -100
    source, output = write_gguf(dense, tmp_path / "source.gguf"), tmp_path / "out.gguf"
    status, printed, _ = command(source, output, "--format", "q4_0")
    assert status == 0
    assert re.search(r"blk.0.ffn_up_exps.weight: no token reached .*3; quantised plainly", printed)
    assert "bits a weight" in printed and "KL divergence from the source: 0.0" in printed
    exact, ours = (subtile.load(each)["blk.0.ffn_up_exps.weight"] for each in (source, output))
    exact, ours, plain = (
        torch.from_dlpack(subtile.dequantize(each))[3]
        for each in (exact, ours, subtile.quantize(exact, "q4_0"))
    )
    assert (ours - exact).norm() <= (plain - exact).norm()


def test_refuses_what_it_cannot_do_and_leaves_nothing(tmp_path, command):
    dense = make_small("llama")
    file, folder = write_gguf(dense, tmp_path / "m.gguf"), write_folder(dense, tmp_path / "m")
    bare, deeper = tmp_path / "bare", write_folder(dense, tmp_path / "deeper")
    dense.save_pretrained(bare)
    config = json.loads((deeper / "config.json").read_text()) | {"num_hidden_layers": 3}
    (deeper / "config.json").write_text(json.dumps(config))
    for source, output, format, text, message in [
        (file, "out", "q4_0", TEXT, "must end in .gguf"),
        (folder, "out.gguf", "q4_0", TEXT, "is a folder"),
        (file, file, "q4_0", TEXT, "is the model itself"),
        (folder, bare, "nf4", TEXT, "empty"),
        (file, "out.gguf", "q4_9", TEXT, "q4_9"),
        (file, "out.gguf", "q4_0", "Too short.", "two chunks"),
        (bare, "out", "nf4", TEXT, "tokenizer"),
        (deeper, "out", "nf4", TEXT, "no tensor for the model's model.layers.2."),
    ]:
        status, _, errors = command(source, tmp_path / output, "--format", format, text=text)
        assert status == 1 and message in errors, errors
    assert {each.name for each in tmp_path.iterdir()} == {"m.gguf", "m", "bare", "deeper", "text"}
