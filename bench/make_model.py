"""Makes the GGUF files of a real model that the benchmarks and the model tests use.

    python bench/make_model.py OUT_FOLDER [--llama-quantize PATH]

Downloads HuggingFaceTB/SmolLM2-135M-Instruct and writes smollm2-f16.gguf, smollm2-q4_k_m.gguf and
smollm2-few-layers.gguf, a cut of the second that is small enough to carry around. Needs the Python
packages gguf, huggingface_hub, ml_dtypes and safetensors, and llama.cpp's llama-quantize. Nothing
here uses subtile, so the files can judge it.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the model's bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEW_LAYERS_BYTES = 5_500_000


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(MODEL.split("/")[1])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleave_rotary_halves(weight: NDArray[Any], heads: int) -> NDArray[Any]:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weight.shape)


def write_f16(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(path, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, folder)
    for source_name, weight in load_file(folder / "model.safetensors").items():
        name = names.get_name(source_name, try_suffixes=(".weight",))
        if name is None:
            raise SystemExit(f"{source_name} has no name in GGUF")
        if ".attn_q." in name:
            weight = interleave_rotary_halves(weight, config["num_attention_heads"])
        elif ".attn_k." in name:
            weight = interleave_rotary_halves(weight, config["num_key_value_heads"])
        writer.add_tensor(name, weight.astype(np.float16 if weight.ndim == 2 else np.float32))
    finish(writer)


def write_few_layers(source: Path, path: Path) -> None:
    """Keeps the first layer matrix of each format and shape."""
    writer = gguf.GGUFWriter(path, "llama")
    seen = set()
    room = FEW_LAYERS_BYTES
    for tensor in gguf.GGUFReader(source).tensors:
        kind = (tensor.tensor_type, tuple(tensor.shape))
        if tensor.name.startswith("blk.") and kind not in seen and tensor.n_bytes <= room:
            seen.add(kind)
            room -= tensor.n_bytes
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description="Makes GGUF files of " + MODEL)
    parser.add_argument("folder", type=Path, help="where the three files go")
    parser.add_argument("--llama-quantize", default="llama-quantize", help="path of the program")
    arguments = parser.parse_args()
    if shutil.which(arguments.llama_quantize) is None:
        parser.error(f"{arguments.llama_quantize} not found; conda-forge's llama.cpp has it")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    f16 = arguments.folder / "smollm2-f16.gguf"
    q4_k_m = arguments.folder / "smollm2-q4_k_m.gguf"
    wanted = ["config.json", "tokenizer*.json", "special_tokens_map.json", "model.safetensors"]
    write_f16(Path(snapshot_download(MODEL, allow_patterns=wanted)), f16)
    subprocess.run([arguments.llama_quantize, f16, q4_k_m, "Q4_K_M"], check=True)
    write_few_layers(q4_k_m, arguments.folder / "smollm2-few-layers.gguf")


if __name__ == "__main__":
    main()
