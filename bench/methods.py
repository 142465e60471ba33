"""Times every method on many kernel sizes, to compare the planner's choice with the best."""

import argparse
import importlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import groupby, pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from bench.contender import Call
from bench.images import Image
from bench.kernels import Kernel
from bench.measure import Device, once
from bench.workloads import Workload

_IMAGES = [
    Image(dtype, height, width, channels)
    for dtype, channels in [("f32", 1), ("u8", 3)]
    for height, width in [(1021, 1531), (5080, 520)]
]
_METHODS = {
    "dense": ["direct", "fft"],
    "gaussian": ["direct", "separable", "fft"],
    "box": ["direct", "separable", "box", "fft"],
}
_SIZES = [(side, side) for side in [*range(1, 65), 80, 101, 128, 201, 300, 501, 1001]]
_SIZES += [(1, 31), (31, 1), (1, 301), (301, 1), (1, 1001), (5, 64), (64, 5), (20, 200), (300, 41)]
# A method is not timed if it is expected to be this many times slower, or if the planner
# does not even price it for so many taps.
_HOPELESS = 5
_HOPELESS_TAPS = 4000
_TOLERANCE = 1.15


@dataclass
class Row:
    """Times are in seconds."""

    image: str
    kind: str
    size: tuple[int, int]
    chosen: str = ""
    times: dict[str, float] = field(default_factory=dict)
    plans: dict[str, str] = field(default_factory=dict)

    @property
    def time(self) -> float:
        return self.times[self.chosen]

    @property
    def loss(self) -> float:
        return self.time / min(self.times.values())

    def __str__(self) -> str:
        times = ", ".join(f"{name} {1e6 * time:.0f}" for name, time in self.times.items())
        return (
            f"{self.image}, {self.kind} {self.size[0]}x{self.size[1]}: {self.chosen} ({times} µs)"
        )


def _bell(taps: int) -> NDArray[np.float64]:
    weights = np.exp(-0.5 * (np.linspace(-4, 4, taps + 2)[1:-1]) ** 2)
    return np.asarray(weights / weights.sum())


def _filter(kind: str, size: tuple[int, int]) -> "partial[Any]":
    if kind == "box":
        return partial(faltung.box, size=size)
    if kind == "gaussian":
        return partial(faltung.separable, column=_bell(size[0]), row=_bell(size[1]))
    weights = np.random.default_rng(size).random(size)
    return partial(faltung.correlate, kernel=weights / weights.sum())


def _measure(device: Device, workload: Workload, row: Row, rounds: int) -> None:
    inputs, outputs = device.buffers(workload)
    run = partial(_filter(row.kind, row.size), axes=(0, 1))
    expected = run(inputs[0]).astype("float32")
    plan = faltung.last_plan() or ""
    # The estimates come fastest first, and a method can have several.
    estimates = [(name, float(ms)) for name, ms in re.findall(r"(\w+) ([\d.]+) ms", plan)]
    row.chosen = estimates[0][0] if estimates else "direct"

    timers: dict[str, Call] = {}
    for method in dict.fromkeys([row.chosen, *_METHODS[row.kind]]):
        estimate = min((ms for name, ms in estimates if name == method), default=None)
        if estimate is not None and estimate > _HOPELESS * estimates[0][1]:
            continue
        if estimate is None and row.size[0] * row.size[1] > _HOPELESS_TAPS:
            continue
        pairs = zip(inputs, outputs, strict=True)
        calls = [partial(run, x, out=out, method=method) for x, out in pairs]
        result = calls[0]()
        row.plans[method] = faltung.last_plan() or ""
        if abs(result - expected).max() > (1 if workload.image.type == "u8" else 2e-5):
            raise RuntimeError(f"{method} disagrees with auto on {row}")
        timers[method] = partial(device.seconds, workload, calls, once(device, calls[0]))
    samples = np.array([[timer() for timer in timers.values()] for _ in range(rounds)])
    row.times = {method: median(times) for method, times in zip(timers, samples.T, strict=True)}


def _summary(rows: Sequence[Row]) -> Iterator[str]:
    yield "| Image | Kernels | Within 15% | Mean loss | Worst loss | Largest step |"
    yield "|---|---|--:|--:|--:|--:|"
    for (image, kind), group in groupby(rows, lambda row: (row.image, row.kind)):
        own = list(group)
        losses = np.array([row.loss for row in own])
        # From side n to n + 1, past the sizes where a direct sum still grows by half.
        steps = [b.time / a.time for a, b in pairwise(own) if a.size[0] == b.size[1] - 1 >= 5]
        good = f"{(losses <= _TOLERANCE).sum()} of {len(own)}"
        figures = (losses.mean(), losses.max(), max(steps, default=1))
        yield f"| {image} | {kind} | {good} | {' | '.join(f'{x:.2f}x' for x in figures)} |"
    yield ""
    yield from (f"- {row.loss:.2f}x on {row}" for row in rows if row.loss > _TOLERANCE)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.methods", description=__doc__)
    option = parser.add_argument
    option(
        "pattern", nargs="?", default="", help='a regular expression for "u8 5080x520x3 box 7x7"'
    )
    option("--device", choices=["cpu", "cuda"], default="cpu")
    option("--rounds", type=int, default=5, help="samples for each median (default: 5)")
    option("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args(argv)
    device: Device = importlib.import_module(f"bench.{arguments.device}")

    rows = []
    for image, kind, size in product(_IMAGES, _METHODS, _SIZES):
        if re.search(arguments.pattern, f"{image} {kind} {size[0]}x{size[1]}"):
            rows.append(Row(str(image), kind, size))
            workload = Workload(arguments.device, "B", image, Kernel("dense", 1))
            _measure(device, workload, rows[-1], arguments.rounds)
    print(f"## {device.describe()}\n", *_summary(rows), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(row) for row in rows]) + "\n")


if __name__ == "__main__":
    main()
