"""Quantises a whole model so that its outputs on a text change the least."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

import subtile
from subtile import ConvertedTensor, Error
from subtile._files import PathLike
from subtile.calibrate._blockwise import Batch, BlockwiseModel
from subtile.calibrate._covariance import Moments, Recorder
from subtile.calibrate._quantize import Quantizer
from subtile.calibrate._text import cut, load_tokenizer
from subtile.torch._checkpoint import Checkpoint
from subtile.torch._gguf import GgufCheckpoint, open_checkpoint
from subtile.torch._transformers.gguf import read_config

__all__ = ["Report", "calibrate"]

_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Report:
    """What `calibrate` wrote, and how near that is to its source."""

    tensors: list[ConvertedTensor]
    #: For each tensor, those of its experts that no token reached. They were quantised plainly.
    idle_experts: dict[str, list[int]]
    #: The tensors that multiplied nothing, such as embeddings. So were they.
    plain: list[str]
    calibration_tokens: int
    held_out_tokens: int
    #: The mean, in nats, over the second half of each chunk that was held out.
    kl_divergence: float


def _read_config(checkpoint: Checkpoint, output: Path) -> Any:
    is_gguf = isinstance(checkpoint, GgufCheckpoint)
    folder = Path(checkpoint.model.files[0]).parent
    if not is_gguf and not (folder / "config.json").is_file():
        raise Error(f"{checkpoint.path} is neither a GGUF file nor a folder with a config.json")
    suffix = output.suffix.lower()
    if (suffix == ".gguf") != is_gguf or suffix in (".safetensors", ".npy"):
        kind = "a GGUF file, so {} must end in .gguf" if is_gguf else "a folder, so {} must be one"
        raise Error(f"{checkpoint.path} is {kind.format(output)}")
    if output.exists() and any(map(output.samefile, [str(folder), *checkpoint.model.files])):
        raise Error(f"{output} is the model itself; choose another name")
    if isinstance(checkpoint, GgufCheckpoint):
        return read_config(checkpoint)
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise Error(f"Transformers cannot run {checkpoint.path}: {error}") from None


def _log_probabilities(model: BlockwiseModel, batch: Batch) -> Any:
    """The first half of a chunk is only context, as in llama-perplexity."""
    return model.logits(batch)[0, batch.tokens.shape[1] // 2 :].log_softmax(-1)


def _quantize_blocks(
    model: BlockwiseModel,
    quantizer: Quantizer,
    batches: list[Batch],
    sinks: Batch,
    held: list[Batch],
    bar: Any,
) -> None:
    for index in bar(range(len(model.blocks)), desc="calibrating"):
        with model.loaded(model.names[index]) as parameters:
            with Recorder(parameters) as recorder:
                model.advance(index, batches)
                recorder.sees_sinks = True
                model.advance(index, [sinks])
            model.advance(index, held)
            for name in recorder.moments.keys() & model.sources.keys():
                for stored in model.sources[name].stored_names:
                    quantizer.add(stored, recorder.matrices[name], recorder.moments[name])
            del recorder


def _quantize_head(model: BlockwiseModel, quantizer: Quantizer, batches: list[Batch]) -> None:
    """While the outer parameters are loaded."""
    head = model.model.get_output_embeddings()
    name = next(f"{name}.weight" for name, each in model.model.named_modules() if each is head)
    stored = model.sources[model.holder_of(name)].stored_names[0]
    if stored in quantizer.formats:
        moments = Moments.zeros(1, head.weight.shape[1], model.device)
        for batch in batches:
            moments.add(model.input_of_head(batch))
        quantizer.add(stored, head.weight[None], moments, is_table=name not in model.sources)


def _divergence(
    model: BlockwiseModel, chunks: torch.Tensor, expected: list[torch.Tensor], bar: Any
) -> float:
    batches = model.start([*chunks.split(1)])
    for index in bar(range(len(model.blocks)), desc="checking"):
        with model.loaded(model.names[index]):
            model.advance(index, batches)
    with model.loaded(model.outer_names):
        each = [
            (wanted.exp() * (wanted - _log_probabilities(model, batch))).nansum(-1).mean()
            for batch, wanted in zip(batches, expected, strict=True)
        ]
    return float(torch.stack(each).mean())


@torch.no_grad()
def calibrate(
    model: PathLike,
    output: PathLike,
    format: str,
    text: str,
    *,
    tokens: int = 32768,
    context: int = 512,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Report:
    """Writes what `subtile.convert` would, with values that error feedback has chosen.

    A GGUF file gives a GGUF file, and a folder a folder. At most `tokens` of `text` are run, in
    chunks of `context`, on `device`: by default a CUDA device if there is one.
    """
    checkpoint, output = open_checkpoint(model), Path(output)
    config = _read_config(checkpoint, output)
    # With a quantiser, a mixture has the types that llama-quantize gives it under --imatrix.
    plan = subtile.convert(
        checkpoint.model,
        output,
        format,
        quantizer=lambda _, source, format: subtile.quantize(source, format),
        dry_run=True,
    )
    formats = {each.name: each.format for each in plan if each.format != each.source_format}
    longest = getattr(config.get_text_config(decoder=True), "max_position_embeddings", None)
    chunks = cut(text, load_tokenizer(checkpoint), min(context, longest or context), tokens)
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def bar(steps: Any = None, unit: str = "block", **options: Any) -> Any:
        return tqdm(steps, unit=unit, disable=not progress, **options)

    source = BlockwiseModel(checkpoint, config, place)
    # Beside the output, since the usual place for temporary files is often memory.
    with tempfile.TemporaryDirectory(prefix=".subtile-", dir=output.absolute().parent) as folder:
        quantizer = Quantizer(checkpoint.model, formats, Path(folder))
        in_batch = max(_BATCH_TOKENS // chunks.calibration.shape[1], 1)
        sinks, *batches = source.start(
            [chunks.first_tokens, *chunks.calibration.split(in_batch), *chunks.held_out.split(1)]
        )
        batches, held = batches[: -len(chunks.held_out)], batches[-len(chunks.held_out) :]
        _quantize_blocks(source, quantizer, batches, sinks, held, bar)
        with source.loaded(source.outer_names):
            _quantize_head(source, quantizer, batches)
            expected = [_log_probabilities(source, batch) for batch in held]
        del batches, sinks, held
        written = subtile.convert(checkpoint.model, output, format, quantizer=quantizer)

    result = BlockwiseModel(open_checkpoint(output), config, place)
    return Report(
        tensors=written,
        idle_experts=dict(quantizer.idle_experts),
        plain=quantizer.plain,
        calibration_tokens=chunks.calibration.numel(),
        held_out_tokens=chunks.held_out.numel(),
        kl_divergence=_divergence(result, chunks.held_out, expected, bar),
    )
