"""Tiny GGUF models with the names and keys of real ones, and importance matrices."""

import struct

import gguf
import numpy as np
from raw_files import normal

ROWS = 4


def write_gguf(path, architecture, keys, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](key, value)
    for name, values in tensors.items():
        values, kind = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_model(path, architecture="llama", blocks=16, columns=256, group=1, experts=0, tied=False):
    """`group` query heads share a key head. The blocks are in the order of their names' letters."""
    keys = {"block_count": blocks, "context_length": 64, "embedding_length": columns}
    keys |= {"feed_forward_length": columns, "vocab_size": ROWS}
    keys |= {"attention.head_count": 8, "attention.head_count_kv": 8 // group}
    keys |= {"attention.layer_norm_rms_epsilon": 1e-5, "attention.layer_norm_epsilon": 1e-5}
    attention = ["qkv"] if architecture == "falcon" else ["q", "k", "v"]
    shapes = {f"attn_{role}": (ROWS, columns) for role in [*attention, "output"]}
    shapes["attn_norm"] = (columns,)
    if experts:
        keys |= {"expert_count": experts, "expert_used_count": 2}
        shapes["ffn_gate_inp"] = (experts, columns)
        shapes |= {f"ffn_{role}_exps": (experts, ROWS, columns) for role in ("up", "down")}
    else:
        shapes |= {f"ffn_{role}": (ROWS, columns) for role in ("up", "down")}
    tensors = {f"{name}.weight": normal(ROWS, columns) for name in ("token_embd", "output")}
    if tied:
        del tensors["output.weight"]
    values = {name: normal(*shape) for name, shape in shapes.items()}
    for block in sorted(range(blocks), key=str):
        tensors |= {f"blk.{block}.{name}.weight": each for name, each in values.items()}
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    return write_gguf(path, architecture, keys, tensors)


def write_imatrix(path, entries):
    """`entries` has the mean squares of x, [K] or [E, K], for each weight."""
    keys = {"imatrix.datasets": ["texts/a.txt"], "imatrix.chunk_count": 3, "imatrix.chunk_size": 8}
    tensors = {}
    for name, means in entries.items():
        rows = np.atleast_2d(np.float32(means))
        counts = np.float32(4 * rows.any(axis=1, keepdims=True))
        tensors |= {f"{name}.in_sum2": 4 * rows, f"{name}.counts": counts}
    return write_gguf(path, "imatrix", keys, tensors)


def old_imatrix_bytes(entries, has_trailer=True):
    def counted(data):
        return struct.pack("<i", len(data)) + data

    data = struct.pack("<i", len(entries))
    for name, means in entries.items():
        values = 2 * np.float32(means).ravel()
        data += counted(name.encode()) + struct.pack("<ii", 2, values.size) + values.tobytes()
    return data + (struct.pack("<i", 3) + counted(b"texts/a.txt") if has_trailer else b"")
