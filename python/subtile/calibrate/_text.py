"""Cuts a text into chunks of tokens, and holds some of them out."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from subtile import Error
from subtile._files import PathLike
from subtile.torch._checkpoint import Checkpoint

_MOST_HELD_OUT_CHUNKS = 4
_SHORTEST_CHUNK = 16
_FIRST_TOKENS = 512
# Error feedback moves errors to where the text does not look. So some chunks are run again with
# this share of their tokens drawn from the whole vocabulary.
_NOISE = 1 / 3
# Vocabularies are roughly in order of frequency. Token i is drawn in proportion to 1 / (i + this).
_ZIPF_OFFSET = 200


class Chunks(NamedTuple):
    """Each is `[chunks, tokens]`."""

    calibration: torch.Tensor
    held_out: torch.Tensor
    #: Chunks of one token, with which a sequence may start.
    first_tokens: torch.Tensor


def read_text(path: PathLike) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    # Text that was scraped or cut at any byte is common, and a few bad characters do no harm.
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text = data.decode(encoding, "replace")
    if "\0" in text[:4096]:
        raise Error(f"{path} is not plain text")
    return text.replace("\r\n", "\n")


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    file = Path(checkpoint.model.files[0])
    try:
        if checkpoint.model.container == "gguf":
            kind = transformers.PreTrainedTokenizerFast
            return kind.from_pretrained(file.parent, gguf_file=file.name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(file.parent, trust_remote_code=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"cannot read a tokenizer from {checkpoint.path}: {error}") from None
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # Transformers made up an empty one.
        raise Error(f"{checkpoint.path} has no tokenizer")
    return tokenizer


def _with_noise(tokens: torch.Tensor, share: float, tokenizer: Any) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    odds = 1 / (torch.arange(tokenizer.vocab_size) + _ZIPF_OFFSET)
    odds[[each for each in tokenizer.all_special_ids if each < len(odds)]] = 0
    drawn = torch.multinomial(odds, tokens.numel(), True, generator=generator).view_as(tokens)
    return torch.where(torch.rand(tokens.shape, generator=generator) < share, drawn, tokens)


def cut(text: str, tokenizer: Any, context: int, most_tokens: int) -> Chunks:
    """A text of more than `most_tokens` gives chunks from all of its length."""
    ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    length = min(context, len(ids) // 2, most_tokens)
    if length < _SHORTEST_CHUNK:
        raise Error(
            f"calibrating needs two chunks of at least {_SHORTEST_CHUNK} tokens, but the text has "
            f"{len(ids)} tokens and a chunk at most {min(context, most_tokens)}"
        )
    chunks = torch.tensor(ids[: len(ids) // length * length]).view(-1, length)
    held = min(max(len(chunks) // 10, 1), _MOST_HELD_OUT_CHUNKS)
    rest, most = len(chunks) - held, most_tokens // length
    count = min(rest, most - most // 4)
    calibration = chunks[torch.arange(count) * rest // count]
    places = torch.arange(_FIRST_TOKENS) * calibration.numel() // _FIRST_TOKENS
    first_tokens = _with_noise(calibration.flatten()[places], 0.5, tokenizer)
    noisy = _with_noise(calibration, _NOISE, tokenizer)[: most - count]
    result = Chunks(torch.cat([calibration, noisy]), chunks[rest:], first_tokens[:, None])
    if (bos := tokenizer.bos_token_id) is not None:
        first_tokens[::4] = bos  # Where the tokenizer does not add it, a chat template may.
        if tokenizer("a").input_ids[0] == bos:
            result.calibration[:, 0] = result.held_out[:, 0] = bos
    return result
