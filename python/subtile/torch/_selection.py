"""Chooses the parameters of a model to quantise, and says why others stay dense."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from subtile import _core
from subtile.torch._operand import FORMATS
from subtile.torch._tensor import PackedTensor

# The task heads of Transformers, which are small, and are what fine-tuning trains whole.
_HEADS = ("classifier", "classifier.*", "qa_outputs", "score")
# The modules in which PEFT keeps the layer that it wraps.
_WRAPPED = (".base_layer", ".original_module")
# A dense parameter that holds more than this share of a model's values is worth a word.
_LARGE_SHARE = 0.1


class Matrix(NamedTuple):
    """A parameter that is, or stacks, the weights of a product or of an embedding."""

    module: str
    attribute: str
    #: Whether its last two dimensions are `[K, N]`.
    is_transposed: bool = False
    is_embedding: bool = False
    #: Whether a `SplitStack` can take its place.
    can_split: bool = False

    @property
    def name(self) -> str:
        return f"{self.module}.{self.attribute}".lstrip(".")

    @property
    def label(self) -> str:
        """What `swap` and the warnings call it."""
        return self.module if self.attribute == "weight" else self.name


def find_matrices(model: torch.nn.Module) -> dict[str, Matrix]:
    """By the name of the parameter. Adapters are left out. A parametrised layer is listed too."""

    def matrices_of(name: str, module: torch.nn.Module) -> Iterator[Matrix]:
        kind = type(module).__name__
        if isinstance(module, torch.nn.Linear):
            yield Matrix(name, "weight")
        elif isinstance(module, torch.nn.Embedding):
            yield Matrix(name, "weight", is_embedding=True)
        elif kind == "Conv1D" and hasattr(module, "nf"):
            yield Matrix(name, "weight", is_transposed=True)
        elif kind.endswith("Experts"):
            is_transposed = getattr(module, "is_transposed", kind == "Llama4TextExperts")
            # Only the experts that use Transformers' interface run through our `forward`.
            can_split = not (is_transposed or getattr(module, "has_bias", True))
            for attribute, parameter in module.named_parameters(recurse=False):
                if parameter.dim() == 3:
                    yield Matrix(name, attribute, is_transposed, can_split=can_split)

    modules = dict(model.named_modules(remove_duplicate=False))
    adapters = tuple(
        f"{name}.{child}."
        for name, module in modules.items()
        for child in getattr(type(module), "adapter_layer_names", ())
    )
    own = ((name, module) for name, module in modules.items() if not name.startswith(adapters))
    return {each.name: each for name, module in own for each in matrices_of(name, module)}


def _obstacle(module: torch.nn.Module, matrix: Matrix, format: str) -> str | None:
    parameter = module._parameters.get(matrix.attribute)
    # These two scale a layer's output, as in Gemma, and not its weights.
    others = {*module._parameters, *module._buffers} - {"embed_scale", "logit_scale"}
    is_scaled = any(word in name for name in others for word in ("scale", "packed", "qweight"))
    if is_scaled or (parameter is not None and parameter.element_size() == 1):
        return "they hold another library's codes; open the checkpoint with subtile instead"
    if parameter is None:
        return "a hook or a parametrisation computes their weights"
    if type(parameter) is not torch.nn.Parameter or parameter.dtype not in FORMATS:
        return "their weights are not plain float16, bfloat16 or float32 parameters"
    if getattr(module, "max_norm", None) is not None:
        return "`max_norm` rewrites them as they are used"
    block = _core.block_size(format)
    if parameter.shape[-2 if matrix.is_transposed else -1] % block:
        return f"{format} needs their inputs to be a multiple of {block}"
    return None


def _matches(matrix: Matrix, pattern: str) -> bool:
    plain = matrix.label
    for wrapper in _WRAPPED:
        plain = plain.replace(wrapper, "")
    return any(
        fnmatchcase(f".{name}", f"*.{pattern}") for name in (matrix.module, matrix.label, plain)
    )


def _heads(model: torch.nn.Module, matrices: dict[str, Matrix]) -> set[str]:
    """What stays dense when `skip` is not given."""
    models: list[Any] = [
        each for each in model.modules() if hasattr(type(each), "base_model_prefix")
    ]
    outputs = [each.get_output_embeddings() for each in models]
    patterns = ["lm_head", *(_HEADS if models else ())]
    return {
        name
        for name, matrix in matrices.items()
        if any(_matches(matrix, each) for each in patterns)
        or any(model.get_submodule(matrix.module) is each for each in outputs)
    }


def _is_router(model: torch.nn.Module, matrix: Matrix) -> bool:
    """Rounding a router's few weights would send tokens to other experts."""
    parent, _, child = matrix.module.rpartition(".")
    has_experts = hasattr(model.get_submodule(parent), "experts")
    return "router" in (child, parent.rpartition(".")[2]) or (child == "gate" and has_experts)


def aliases_of(model: torch.nn.Module) -> dict[str, list[str]]:
    """All the names of each parameter, those that Transformers has yet to tie included."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    if any(each.is_meta for each in parameters.values()):
        for target, source in getattr(model, "all_tied_weights_keys", {}).items():
            parameters[target] = parameters.get(source, parameters.get(target))  # type: ignore[assignment]
    names = defaultdict(list)
    for name, parameter in parameters.items():
        names[id(parameter)].append(name)
    return {name: names[id(parameter)] for name, parameter in parameters.items()}


def select(
    model: torch.nn.Module,
    format: str,
    skip: Collection[str] | None,
    embeddings: bool,
    dense: dict[str, str],
) -> dict[str, Matrix]:
    """The matrices to quantise, by name. Tied ones are chosen together or not at all.

    Adds to `dense` the reason for each layer that stays dense unasked.
    """
    matrices, aliases = find_matrices(model), aliases_of(model)
    kept = {name for name, matrix in matrices.items() if _is_router(model, matrix)}
    for pattern in skip or ():
        matched = {name for name, matrix in matrices.items() if _matches(matrix, pattern)}
        if not matched:
            warnings.warn(f"the `skip` pattern {pattern!r} matches no layer", stacklevel=3)
        kept |= matched
    heads = _heads(model, matrices) if skip is None else set()

    modules: dict[str, Any] = {name: model.get_submodule(m.module) for name, m in matrices.items()}
    tables = {name: modules[name].num_embeddings for name, m in matrices.items() if m.is_embedding}
    # The largest table is that of the tokens. Those of positions are small and sensitive.
    tokens = {name for name, rows in tables.items() if embeddings and rows == max(tables.values())}
    wanted = (matrices.keys() - tables.keys() - heads) | tokens

    chosen = {}
    for name, matrix in matrices.items():
        tied = aliases.get(name, [name])
        if kept.intersection(tied) or not wanted.intersection(tied):
            continue
        parameter = modules[name]._parameters.get(matrix.attribute)
        if isinstance(parameter, PackedTensor) or (parameter is not None and not parameter.numel()):
            continue
        obstacles = (_obstacle(modules[n], matrices[n], format) for n in tied if n in matrices)
        if reason := next(filter(None, obstacles), None):
            dense[matrix.label] = reason
        else:
            chosen[name] = matrix

    parameters = dict(model.named_parameters())
    others = {n: p.numel() for n, p in parameters.items() if p.dim() > 1 and n not in matrices}
    if sum(others.values()) > _LARGE_SHARE * sum(each.numel() for each in parameters.values()):
        for name in sorted(others, key=others.__getitem__, reverse=True):
            dense[name] = "they are not linear layers, embeddings or stacks of experts"
    return chosen
