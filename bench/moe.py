"""Times one layer of experts as `moe` and as two products, a JSON object a line.

python bench/moe.py DEVICE [TOKENS...]

The layer is shaped like Qwen3-30B-A3B's. Each call has a routing of its own, so few tokens find no
weights in a cache.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import subtile
from subtile import Tensor, Weights
from subtile._products import Activations

EXPERTS, TOP_K, HIDDEN, INNER = 128, 8, 2048, 768
ROUNDS = 5
#: A round has as many calls as take about this many tokens.
ROUND_TOKENS = 32
Way = Callable[[Tensor], object]


def make_ways(gate_up: Weights, down: Weights, m: int, activations: Activations) -> dict[str, Way]:
    def filled(shape: tuple[int, ...], format: str) -> Tensor:
        return subtile.to(subtile.random(shape, format), down.device)

    x, y, routing = (
        filled((m, HIDDEN), "bf16"),
        filled((m, HIDDEN), "bf16"),
        filled((m, TOP_K), "f32"),
    )
    gated = subtile.empty((m, TOP_K, INNER), "bf16", down.device)
    workspace = subtile.empty(((64 << 20) + m * TOP_K * HIDDEN * 8,), "u8", down.device)

    def moe(experts: Tensor) -> None:
        subtile.moe(
            x, gate_up, down, experts, routing, y, activations=activations, workspace=workspace
        )

    def two_products(experts: Tensor) -> None:
        matmul = partial(
            subtile.matmul, experts=experts, activations=activations, workspace=workspace
        )
        matmul(x, gate_up, gated, gate="silu")
        matmul(gated, down, y, routing_weights=routing)

    return {"moe": moe, "two_products": two_products}


def time_ways(
    ways: dict[str, Way], m: int, device: str, clock: Callable[[], float]
) -> dict[str, float]:
    """The ways take turns, and the first round warms up."""
    generator = np.random.default_rng(0)

    def milliseconds(way: Way) -> float:
        orders = generator.random((max(ROUND_TOKENS // m, 1), m, EXPERTS)).argsort()
        routings = [subtile.to(order[:, :TOP_K].copy(), device) for order in orders]
        start = clock()
        for experts in routings:
            way(experts)
        subtile.synchronize(device)
        return 1e3 * (clock() - start) / len(routings)

    rounds = [{name: milliseconds(way) for name, way in ways.items()} for _ in range(ROUNDS + 1)]
    return {name: round(statistics.median(each[name] for each in rounds[1:]), 3) for name in ways}


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a layer of experts, in milliseconds")
    parser.add_argument("device")
    parser.add_argument("tokens", nargs="*", type=int, default=[1, 16, 64, 512])
    parser.add_argument("--format", default="int4g128")
    parser.add_argument("--activations", default="exact", choices=["exact", "int8", "fp8"])
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy host")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        subtile.set_threads(1)
    gate_up, down = (
        subtile.prepare(subtile.random(shape, arguments.format), arguments.device)
        for shape in ((EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER))
    )
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    for m in arguments.tokens:
        ways = make_ways(gate_up, down, m, arguments.activations)
        print(json.dumps({"tokens": m} | time_ways(ways, m, down.device, clock)), flush=True)


if __name__ == "__main__":
    main()
