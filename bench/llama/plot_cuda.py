"""Plots tokens a second from the lines that compare_cuda.py prints, and prints them as a table.

python bench/llama/plot_cuda.py times.jsonl plot.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {"tg128": "Generation", "16 sequences": "16 sequences at once", "pp512": "Prompt of 512"}
SIDES = {"subtile": ("subtile", "#1f6fb2"), "llama.cpp": ("llama.cpp's CUDA back end", "#a8a8a8")}

Figures = dict[tuple[str, str, str], float]


def print_table(figures: Figures, models: list[str]) -> None:
    print("| |", " | ".join(models), "|\n|---|" + "--:|" * len(models))
    for test in dict.fromkeys(test for test, _, _ in figures):
        cells = []
        for model in models:
            ours, theirs = (figures[test, model, side] for side in SIDES)
            digits = 1 if theirs < 100 else 0
            cells.append(f"{ours:,.{digits}f} / {theirs:,.{digits}f} = **{ours / theirs:.2f}**")
        print(f"| {test} |", " | ".join(cells), "|")


def plot(figures: Figures, models: list[str], output: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3), sharey=True, layout="constrained")
    for axes, (test, title) in zip(panels, PANELS.items(), strict=True):
        for shift, (side, (label, color)) in zip((-0.2, 0.2), SIDES.items(), strict=True):
            places = [index + shift for index in range(len(models))]
            speeds = [figures[test, model, side] for model in models]
            bars = axes.barh(places, speeds, 0.38, color=color, label=label)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=title, xlabel="tokens a second", xticks=[])
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].set_yticks(range(len(models)), models)
    panels[0].invert_yaxis()
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(output, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("times", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    records = list(map(json.loads, arguments.times.read_text().splitlines()))
    figures = {(r["test"], r["model"], r["back_end"]): r["value"] for r in records}
    models = list(dict.fromkeys(r["model"] for r in records))
    print_table(figures, models)
    plot(figures, models, arguments.output)


if __name__ == "__main__":
    main()
