"""Writes a model of random weights as a GGUF without a tokenizer, for timing and for tests.

    python bench/llama/random_model.py LIBGGML_BASE SHAPE MIXTURE OUT.gguf

ggml's own quantiser makes a few thousand blocks of each type, and every tensor repeats them from a
place of its own. So a billion weights take seconds, and nothing here uses subtile.
"""

import ctypes
import dataclasses
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

POOL_ROWS = 4099  # A prime, so that no two rows of a small matrix are alike.
POOL_COLUMNS = 256


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    experts: int = 0
    chosen_experts: int = 0
    is_tied: bool = False
    architecture: str = "llama"
    own_head_size: int = 0

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads


SHAPES = {
    "1b": Shape(layers=16, width=2048, hidden=8192, heads=32, kv_heads=8, vocabulary=128256),
    # A layer of Qwen3-30B-A3B, but for the size of its heads.
    "experts": Shape(4, 2048, 768, 32, 8, vocabulary=32000, experts=128, chosen_experts=8),
    "8b": Shape(layers=32, width=4096, hidden=14336, heads=32, kv_heads=8, vocabulary=128256),
    "30b-a3b": Shape(
        48, 2048, 768, 32, 4, 151936, 128, 8, architecture="qwen3moe", own_head_size=128
    ),
}


def type_of(mixture: str, name: str, layer: int, layers: int) -> Type:
    """llama-quantize's choice for these three mixtures. Any other is one type for everything."""
    if mixture in ("Q4_0", "Q4_K_M", "Q2_K") and name == "output":
        return Type.Q6_K
    role = name.removesuffix("_exps")
    if mixture == "Q2_K":
        wider = {"attn_v": Type.Q4_K, "attn_output": Type.Q3_K, "ffn_down": Type.Q3_K}
        return wider.get(role, Type.Q2_K)
    if mixture == "Q4_K_M":
        eighth = layers // 8
        is_sensitive = not eighth <= layer < 7 * layers // 8 or (layer - eighth) % 3 == 2
        return Type.Q6_K if is_sensitive and role in ("attn_v", "ffn_down") else Type.Q4_K
    return Type[mixture]


class Blocks:
    """Random blocks, whose values have the given standard deviation."""

    def __init__(self, library: Path, deviation: float) -> None:
        self.quantize = ctypes.CDLL(str(library)).ggml_quantize_chunk
        self.quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3]
        self.quantize.argtypes += (ctypes.c_void_p,)
        self.random = np.random.default_rng(0)
        self.values = self.random.normal(0, deviation, (POOL_ROWS, POOL_COLUMNS)).astype("f4")
        self.pools: dict[Type, NDArray[np.uint8]] = {}

    def tensor(self, kind: Type, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        if kind not in self.pools:
            pool = np.empty(gguf.quant_shape_to_byte_shape(self.values.shape, kind), "u1")
            importance = np.ones(POOL_COLUMNS, "f4")
            addresses = (self.values.ctypes.data, pool.ctypes.data)
            self.quantize(kind, *addresses, 0, POOL_ROWS, POOL_COLUMNS, importance.ctypes.data)
            self.pools[kind] = pool
        pool = np.roll(self.pools[kind], self.random.integers(POOL_ROWS), axis=0)
        return np.resize(pool, gguf.quant_shape_to_byte_shape(shape, kind))


def layer_matrices(shape: Shape) -> dict[str, tuple[int, ...]]:
    wide = (shape.head_size * shape.heads, shape.width)
    narrow = (shape.head_size * shape.kv_heads, shape.width)
    up = (shape.hidden, shape.width)
    attention = {"attn_q": wide, "attn_k": narrow, "attn_v": narrow, "attn_output": wide[::-1]}
    dense = {"ffn_gate": up, "ffn_up": up, "ffn_down": up[::-1]}
    if not shape.experts:
        return {**attention, **dense}
    return {**attention, **{f"{name}_exps": (shape.experts, *each) for name, each in dense.items()}}


def add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_feed_forward_length(shape.hidden)
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen_experts)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(
    path: Path, library: Path, shape: Shape, mixture: str, split_every: int = 0
) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture, split_max_tensors=split_every)
    add_settings(writer, shape)
    blocks = Blocks(library, deviation=shape.width**-0.5)

    def add_matrix(prefix: str, name: str, extents: tuple[int, ...], layer: int = 0) -> None:
        kind = type_of(mixture, name, layer, shape.layers)
        writer.add_tensor(f"{prefix}{name}.weight", blocks.tensor(kind, extents), raw_dtype=kind)

    ones = np.ones(shape.width, "f4")
    writer.add_tensor("output_norm.weight", ones)
    for name in ["token_embd"] if shape.is_tied else ["token_embd", "output"]:
        add_matrix("", name, (shape.vocabulary, shape.width))
    for layer in range(shape.layers):
        prefix = f"blk.{layer}."
        writer.add_tensor(f"{prefix}attn_norm.weight", ones)
        writer.add_tensor(f"{prefix}ffn_norm.weight", ones)
        if shape.architecture == "qwen3moe":
            for name in ("attn_q_norm", "attn_k_norm"):
                writer.add_tensor(f"{prefix}{name}.weight", ones[: shape.head_size])
        if shape.experts:
            router = blocks.tensor(Type.F32, (shape.experts, shape.width)).view("f4")
            writer.add_tensor(f"{prefix}ffn_gate_inp.weight", router)
        for name, extents in layer_matrices(shape).items():
            add_matrix(prefix, name, extents, layer)
    finish(writer)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    write_model(Path(sys.argv[4]), Path(sys.argv[1]), SHAPES[sys.argv[2]], sys.argv[3])
