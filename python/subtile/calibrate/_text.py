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
    bos = tokenizer.bos_token_id
    if tokenizer("a").input_ids[0] == bos:
        chunks[:, 0] = bos
    held = min(max(len(chunks) // 10, 1), _MOST_HELD_OUT_CHUNKS)
    rest = len(chunks) - held
    count = min(rest, most_tokens // length)
    calibration = chunks[torch.arange(count) * rest // count]
    # Whether a sequence starts with BOS depends on the program and on the chat template.
    places = torch.arange(_FIRST_TOKENS) * (calibration.numel() - 1) // _FIRST_TOKENS
    first_tokens = calibration.flatten()[places]
    if bos is not None:
        first_tokens[::4] = bos
    return Chunks(calibration, chunks[rest:], first_tokens[:, None])
