"""A GGUF file's tensors under a model's names, with the changes of llama.cpp's converter undone."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import subtile
from subtile import Error, Model
from subtile._files import PathLike
from subtile.torch._checkpoint import Checkpoint, Lazy, with_any_prefix
from subtile.torch._selection import aliases_of, find_matrices

# Those that Transformers has a configuration for. The converter may change the values of others.
_ARCHITECTURES = (
    *("llama", "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gpt-oss", "minimax-m2", "phi3"),
    *("gemma2", "gemma3", "gemma4", "nemotron", "stablelm", "starcoder2", "falcon", "bloom"),
    *("gpt2", "mamba", "lfm2", "t5", "t5encoder", "qwen35", "qwen35moe"),
    *("granite", "granitemoe"),
)
_ROTATE_NEIGHBOURS = ("llama", "granite", "granitemoe")
_NORMS_PLUS_ONE = ("gemma2", "gemma3", "nemotron")
_EXPERTS = re.compile(r"\.(\d+)\.\w+\.experts\.(gate_up|down)_proj(_bias)?$")


def _separate_rotary_halves(tensor: torch.Tensor, heads: int) -> torch.Tensor:
    """llama.cpp rotates neighbouring rows of a head; Transformers pairs row i with i + half."""
    if heads < 1 or len(tensor) % (2 * heads):
        raise Error(f"{len(tensor)} rows of q or k do not make {heads} heads of an even size")
    return tensor[torch.arange(len(tensor)).view(heads, -1, 2).mT.flatten()]


def _group_by_key_head(tensor: torch.Tensor, heads: int, key_heads: int) -> torch.Tensor:
    """llama.cpp has all of q, then k, then v; BLOOM and Falcon have those of each key head."""
    size = len(tensor) // (heads + 2 * key_heads)
    parts = torch.arange(len(tensor)).split([heads * size, key_heads * size, key_heads * size])
    return tensor[torch.cat([each.view(key_heads, -1) for each in parts], 1).flatten()]


class GgufCheckpoint(Checkpoint):
    def __init__(self, path: PathLike, model: Model) -> None:
        super().__init__(path, model)
        #: All the stored tensors of an entry of the state dict that is joined from several.
        self.parts: dict[str, list[str]] = {}
        self.architecture = str(self.model.metadata.get("general.architecture"))
        if self.architecture not in _ARCHITECTURES:
            known = ", ".join(_ARCHITECTURES)
            raise Error(
                f"{path} is a {self.architecture!r} model; GGUF names are known for {known}"
            )

    def setting(self, key: str, default: Any = None) -> Any:
        return self.model.metadata.get(f"{self.architecture}.{key}", default)

    def _heads(self) -> tuple[int, int]:
        heads = self.setting("attention.head_count")
        key_heads = self.setting("attention.head_count_kv", heads)
        if not isinstance(heads, int) or not isinstance(key_heads, int):
            raise Error(f"{self.path} has no single {self.architecture}.attention.head_count")
        return heads, key_heads

    def _restore(self, name: str) -> torch.Tensor:
        tensor, role = self.read(name), name.removesuffix(".weight").removesuffix(".bias")
        role = role.rpartition(".")[2]
        if self.architecture in _ROTATE_NEIGHBOURS and role in ("attn_q", "attn_k"):
            return _separate_rotary_halves(tensor, self._heads()[role == "attn_k"])
        if self.architecture in ("bloom", "falcon") and role == "attn_qkv":
            return _group_by_key_head(tensor, *self._heads())
        if self.architecture in _NORMS_PLUS_ONE and name.endswith("norm.weight"):
            return tensor.float() - 1
        return (-tensor.float()).log() if role == "ssm_a" else tensor

    def _assemble(self, names: list[str], shape: torch.Size, is_transposed: bool) -> torch.Tensor:
        tensor, *others = map(self._restore, names)
        if others and self.architecture == "gpt-oss":  # Its gate and up alternate.
            tensor = torch.stack([tensor, *others], 2).flatten(1, 2)
        elif others:
            tensor = torch.cat([tensor, *others], 1)
        if is_transposed:
            return tensor.mT
        return tensor if tensor.shape == shape else tensor.reshape(shape)

    def _find(self, model: torch.nn.Module, name: str, lookup: Callable[[str], Any]) -> list[str]:
        """The stored tensors that make up a parameter, if the file has them all."""
        if experts := _EXPERTS.search(name):
            block, roles, kind = experts[1], experts[2], "bias" if experts[3] else "weight"
            choices = [
                [f"blk.{block}.ffn_{role}_exps.{kind}" for role in each]
                for each in ([roles], roles.split("_"))
            ]
        else:
            own = name.replace("e_score_correction_bias", "e_score_correction.bias")
            spellings = [*with_any_prefix(model, own), f"model.{own}"]
            if self.architecture == "minimax-m2":
                spellings.append(own.replace(".mlp.", ".block_sparse_moe."))
            if self.architecture == "granitemoe":
                spellings.append(own.replace(".router.", ".router.layer."))
            found = filter(None, map(lookup, spellings))
            choices = [[each + suffix] for each in found for suffix in ("", ".weight")]
        return next((each for each in choices if all(part in self.model for part in each)), [])

    def _check_shape(self, names: list[str], name: str, shape: torch.Size, turned: bool) -> None:
        stored = [*self.model[names[0]].shape]
        whole = [stored[0], stored[1] * len(names), *stored[2:]] if len(names) > 1 else stored
        wanted = [*shape[:-2], shape[-1], shape[-2]] if turned else [*shape]
        if [each for each in whole if each != 1] != [each for each in wanted if each != 1]:
            raise Error(
                f"{names[0]} is {stored} in {self.path}, but the model's {name} is {[*shape]}"
            )

    def state_dict(self, model: torch.nn.Module) -> dict[str, Lazy]:
        import gguf

        self.model.check()
        if self.architecture.startswith("qwen35"):
            from subtile.torch._transformers.gguf import convert

            return convert(self, model)
        kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
        parameters = model.state_dict(keep_vars=True)
        indices = (int(each) for name in parameters for each in name.split(".") if each.isdigit())
        names = gguf.get_tensor_name_map(kinds[self.architecture], max(indices, default=0) + 1)
        lookup = partial(names.get_name, try_suffixes=(".weight", ".bias"))
        matrices, aliases = find_matrices(model), aliases_of(model)
        state, used = {}, set()
        for name, parameter in parameters.items():
            stored = self._find(model, name, lookup)
            if not stored or (name in aliases and len(aliases[name]) > 1 and stored[0] in used):
                continue
            turned = name in matrices and matrices[name].is_transposed
            self._check_shape(stored, name, parameter.shape, turned)
            state[name] = Lazy(partial(self._assemble, stored, parameter.shape, turned))
            self.stored_names[name] = stored[0]
            self.parts[name] = stored
            used.update(stored)
        self.unused = [name for name in self.model if name not in used]
        return state


def open_checkpoint(path: PathLike) -> Checkpoint:
    model = subtile.load(path)
    return (GgufCheckpoint if model.container == "gguf" else Checkpoint)(path, model)
