"""Compares `subtile convert` with llama-quantize on one model: types, size, time and KL divergence.

    python bench/quantize_model.py MODEL.gguf CALIBRATION.txt EVALUATION.txt FOLDER MIXTURE...

`subtile`, llama-imatrix, llama-quantize and llama-perplexity must be on the PATH. FOLDER gets the
importance matrix, the dense model's logits, the quantised files and llama.cpp's logs. Those that
are llama.cpp's alone are used again by a later run, with the times that they took.
"""

import argparse
import re
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf


def run(log: Path, *command: object) -> None:
    """Adds the command's processor time to its log."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*map(str, command)], capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode != 0:
        raise SystemExit(result.stderr.decode(errors="replace")[-2000:])
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    log.write_bytes(result.stdout + result.stderr + f"\nseconds: {seconds:.2f}\n".encode())


def run_once(log: Path, *command: object) -> None:
    if not log.exists():
        run(log, *command)


def figure(log: Path, label: str) -> float:
    return float(re.findall(rf"{label}: +([\d.]+)", log.read_text(errors="replace"))[-1])


@dataclass
class Result:
    types: dict[str, str]
    bytes: int
    seconds: float
    divergence: float


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.model, self.folder, self.threads = arguments.model, arguments.folder, arguments.threads
        self.text = arguments.calibration if arguments.calibrate else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.imatrix, self.logits = self.folder / "imatrix.gguf", self.folder / "logits.bin"
        common = ["-m", self.model, "-c", 512, "-b", 512, "-t", self.threads]
        calibrate = ["-f", arguments.calibration, "-o", self.imatrix, "--no-ppl"]
        run_once(self.folder / "imatrix.log", "llama-imatrix", *common, *calibrate)
        evaluate = ["-f", arguments.evaluation, "--kl-divergence-base", self.logits]
        run_once(self.folder / "logits.log", "llama-perplexity", *common, *evaluate)

    def judge(self, path: Path) -> Result:
        """The file's own log must have the time that it took."""
        log = path.with_suffix(".kld.log")
        if not log.exists() or log.stat().st_mtime < path.stat().st_mtime:
            options = ["-c", 512, "-b", 512, "-t", self.threads, "--kl-divergence"]
            run(log, "llama-perplexity", "-m", path, *options, "--kl-divergence-base", self.logits)
        types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
        seconds = figure(path.with_suffix(".log"), "seconds")
        return Result(types, path.stat().st_size, seconds, figure(log, "Mean +KLD"))

    def compare(self, mixture: str, is_calibrated: bool) -> tuple[Result, Result]:
        name = mixture + "-imatrix" * is_calibrated
        options = ["--imatrix", self.imatrix] if is_calibrated else []
        ours, theirs = (self.folder / f"{tool}-{name}.gguf" for tool in ("subtile", "llama"))
        call = ["convert", self.model, ours, "--format", mixture, "--threads", self.threads]
        if self.text is None:
            run(ours.with_suffix(".log"), "subtile", *call, *options)
        else:
            ours = self.folder / f"calibrated-{mixture}.gguf"
            call = ["-m", "subtile.calibrate", self.model, ours, *call[3:], "--text", self.text]
            run(ours.with_suffix(".log"), sys.executable, *call)
        call = [*options, self.model, theirs, mixture, self.threads]
        run_once(theirs.with_suffix(".log"), "llama-quantize", *call)
        return self.judge(ours), self.judge(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares subtile convert with llama-quantize")
    for name in ("model", "calibration", "evaluation", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("mixtures", nargs="+")
    parser.add_argument("--no-imatrix", action="store_true", help="quantise from the weights alone")
    parser.add_argument("--calibrate", action="store_true", help="ours is subtile.calibrate")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    comparison = Comparison(arguments)
    print("| Mixture | Other types | MB | theirs | KL | theirs | ratio | Seconds | theirs |")
    for mixture in arguments.mixtures:
        ours, theirs = comparison.compare(mixture, not arguments.no_imatrix)
        others = len(ours.types.items() - theirs.types.items())
        print(
            f"| `{mixture}` | {others} | {ours.bytes / 1e6:.2f} | {theirs.bytes / 1e6:.2f} "
            f"| {ours.divergence:.4f} | {theirs.divergence:.4f} "
            f"| {ours.divergence / theirs.divergence:.2f} "
            f"| {ours.seconds:.1f} | {theirs.seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
