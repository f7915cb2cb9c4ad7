"""Finds the tensors of a Transformers model in a checkpoint, by that model's names."""

import re

import subtile
from subtile import Error, Tensor, _core
from subtile._files import PathLike

# llama.cpp changes the values of some other architectures, such as Gemma's norms.
_GGUF_ARCHITECTURES = ("llama", "qwen2", "qwen3")
_GGUF_OUTER_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
_GGUF_BLOCK_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def _gguf_name(name: str) -> str | None:
    module, _, kind = name.rpartition(".")
    if module in _GGUF_OUTER_NAMES:
        return f"{_GGUF_OUTER_NAMES[module]}.{kind}"
    block = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", module)
    if block and block[2] in _GGUF_BLOCK_NAMES:
        return f"blk.{block[1]}.{_GGUF_BLOCK_NAMES[block[2]]}.{kind}"
    return None


def _separate_rotary_halves(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates neighbouring rows of a head; Transformers pairs row i with i + half."""
    rows = tensor.shape[0]
    if heads < 1 or rows % (2 * heads):
        raise Error(f"{rows} rows of q or k do not make {heads} heads of an even size")
    size = rows // heads
    in_head = [*range(0, size, 2), *range(1, size, 2)]
    return _core.take_rows(tensor, [head * size + row for head in range(heads) for row in in_head])


class Checkpoint:
    def __init__(self, path: PathLike, base_prefix: str) -> None:
        self.path = path
        self._model = subtile.load(path)
        self._base_prefix = base_prefix
        self._is_gguf = self._model.container == "gguf"
        #: The heads of each tensor whose rows llama.cpp has reordered.
        self._heads: dict[str, int] = {}
        if self._is_gguf:
            self._read_architecture()

    def _read_architecture(self) -> None:
        metadata = self._model.metadata
        architecture = metadata.get("general.architecture")
        if architecture not in _GGUF_ARCHITECTURES:
            known = ", ".join(_GGUF_ARCHITECTURES)
            raise Error(
                f"{self.path} is a {architecture!r} model; GGUF names are known for {known}"
            )
        if architecture == "llama":
            heads = metadata.get("llama.attention.head_count")
            key_heads = metadata.get("llama.attention.head_count_kv", heads)
            if not isinstance(heads, int) or not isinstance(key_heads, int):
                raise Error(f"{self.path} has no single llama.attention.head_count")
            self._heads = {"attn_q": heads, "attn_k": key_heads}

    def stored_name(self, name: str) -> str | None:
        """What the checkpoint calls a parameter, or None if it lacks it."""
        if self._is_gguf:
            choices = [_gguf_name(name), _gguf_name(f"model.{name}")]
        else:  # Either of the two may have been saved without a head.
            prefix = f"{self._base_prefix}."
            choices = [name, name.removeprefix(prefix), prefix + name]
        return next((choice for choice in choices if choice in self._model), None)

    def shape(self, stored_name: str) -> tuple[int, ...]:
        return self._model[stored_name].shape

    def tensor(self, stored_name: str) -> Tensor:
        """Still packed, with its rows in Transformers' order."""
        tensor = self._model[stored_name]
        heads = self._heads.get(stored_name.rpartition(".")[0].rpartition(".")[2])
        return tensor if heads is None else _separate_rotary_halves(tensor, heads)
