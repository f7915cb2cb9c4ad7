"""Quantises a model so that its outputs on a text change the least, by the GPTQ method."""

import argparse
import math
import signal
import sys
from collections import Counter

import torch

from subtile import Error
from subtile.calibrate import Report, calibrate
from subtile.calibrate._text import read_text


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _device(text: str) -> torch.device:
    try:
        return torch.empty(0, device=text).device
    except (RuntimeError, AssertionError) as error:
        raise argparse.ArgumentTypeError(f"cannot use {text!r}: {error}") from None


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m subtile.calibrate", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a GGUF file, or a model's folder with its tokenizer")
    add("output", metavar="OUT", help="the GGUF file or the folder to write")
    add("--format", required=True, metavar="F", help="as for subtile convert: q4_k_m, int4g128...")
    add("--text", required=True, metavar="FILE", help="plain text of the kind that it will see")
    add("--tokens", type=_positive, default=32768, metavar="N", help="run at most N (32768)")
    add("--context", type=_positive, default=512, metavar="N", help="in chunks of N (512)")
    add("--device", type=_device, help="where the model runs (cuda if there is one, or cpu)")
    add("--threads", type=_positive, metavar="N", help="the CPU's threads (one a core)")
    return parser.parse_args()


def _describe(report: Report, output: str) -> str:
    lines = [
        f"{name}: no token reached expert{'s' * (len(experts) > 1)} "
        f"{', '.join(map(str, experts))}; quantised plainly"
        for name, experts in sorted(report.idle_experts.items())
    ]
    if plain := report.plain:
        others = f" and {len(plain) - 1} more" if plain[1:] else ""
        lines.append(f"{plain[0]}{others}: no inputs were seen; quantised plainly")
    size = sum(each.bytes for each in report.tensors)
    bits = 8 * size / sum(math.prod(each.shape) for each in report.tensors)
    counts = Counter(each.format for each in report.tensors).most_common()
    formats = ", ".join(f"{count} {format}" for format, count in counts)
    lines += [
        f"wrote {output}: {size / 1e6:.1f} MB, {bits:.2f} bits a weight ({formats})",
        f"KL divergence from the source: {report.kl_divergence:.4f} on {report.held_out_tokens} "
        f"tokens held out, after calibrating on {report.calibration_tokens}",
    ]
    return "\n".join(lines)


def main() -> int:
    arguments = _parse()
    # Unwinding removes the temporary files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        report = calibrate(
            arguments.model,
            arguments.output,
            arguments.format,
            read_text(arguments.text),
            tokens=arguments.tokens,
            context=arguments.context,
            device=arguments.device,
            progress=True,
        )
    except (Error, OSError, torch.OutOfMemoryError) as error:
        print(f"subtile.calibrate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print(_describe(report, arguments.output))
    return 0


if __name__ == "__main__":
    sys.exit(main())
