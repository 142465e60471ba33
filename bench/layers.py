"""Times Conv2d layers beside ONNX Runtime or cuDNN, checking each result first."""

import argparse
import importlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import faltung
from bench import networks
from bench.contender import Contender
from bench.draw import numbers
from bench.layer_cases import COLUMNS, LAYOUTS, ROWS, Case, WrongLayerError, as_nchw, in_layout


@dataclass
class Result:
    """Times are medians in seconds, by layout."""

    row: str
    column: str
    ours: dict[str, float] = field(default_factory=dict)
    peer: dict[str, float] = field(default_factory=dict)
    plans: dict[str, str | None] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def speed_up(self) -> float | None:
        both = self.ours and self.peer
        return min(self.peer.values()) / min(self.ours.values()) if both else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.layers", description=__doc__)
    option = parser.add_argument
    option("pattern", nargs="?", default="", type=re.compile, help="a regular expression for rows")
    option("--device", choices=["cpu", "cuda"], default="cpu")
    option("--seed", type=int, help="draw layers of MobileNet, U-Net and ConvNeXt instead")
    option("--cases", type=numbers, default="0:60", help="of that seed, such as 0:60 or 7,12")
    option("--columns", default="", type=re.compile, help="likewise, such as 'f16|batch 1$'")
    option("--layout", choices=LAYOUTS, help="for faltung (default: both)")
    option("--peers", choices=["all", "none"], default="all")
    option("--threads", type=int, help="for faltung and ONNX Runtime")
    option("--rounds", type=int, help="turns of each contender (default: 3; GPU: 1)")
    option("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    option("-v", "--verbose", action="store_true", help="show the plans and the errors")
    return parser


def _measure(
    case: Case, layers: dict[str, faltung.Conv2d], device: Any, arguments: argparse.Namespace
) -> Result:
    result = Result(case.row.name, case.column.name)
    x = device.noise(case.input_shape, case.column.dtype)
    check = case.checker(x, device.to_numpy)

    def ours(layout: str) -> Contender:
        layer, inputs = layers[layout], device.copies(in_layout(x, layout))
        outputs = [device.empty(layer.output_shape(x.shape), x) for x in inputs]
        calls = [partial(layer, x, out) for x, out in zip(inputs, outputs, strict=True)]
        return Contender("faltung", calls, lambda: as_nchw(outputs[0], layout))

    entrants: list[tuple[str, Callable[[str], Contender]]] = [(name, ours) for name in layers]
    if arguments.peers == "all":
        entrants += [(layout, partial(device.peer, case, x)) for layout in LAYOUTS]
    timers: list[tuple[dict[str, float], str, Callable[[], list[float]]]] = []
    for layout, make in entrants:
        is_ours = make is ours
        try:
            contender = make(layout)
            contender.calls[0]()
            assert contender.result is not None
            error = check(contender.result(), is_ours or device.PEER_FUSES, is_ours)
        except (WrongLayerError, ImportError, RuntimeError, ValueError) as failure:
            result.failures[f"{'faltung' if is_ours else device.PEER} {layout}"] = str(failure)
            continue
        if is_ours:
            result.plans[layout], result.errors[layout] = faltung.last_plan(), error
        timers.append((result.ours if is_ours else result.peer, layout, device.timer(contender)))
    turns = [[timer() for *_, timer in timers] for _ in range(arguments.rounds or device.ROUNDS)]
    for (times, layout, _), *samples in zip(timers, *turns, strict=True):
        times[layout] = median(sample for turn in samples for sample in turn)
    return result


def _line(result: Result, *, verbose: bool) -> str:
    times = [*map(result.ours.get, LAYOUTS), min(result.peer.values(), default=None)]
    cells = ["" if t is None else f"{t * 1e6:,.{int(t < 1e-4)}f}" for t in times]
    cells.append("" if result.speed_up is None else f"{result.speed_up:.2f}")
    if verbose:
        cells.append("; ".join(f"{p} ({result.errors[k]:.1e})" for k, p in result.plans.items()))
    return f"| {result.row} | {result.column} | {' | '.join(cells)} |"


def _summary(results: Sequence[Result], *, by_type: bool) -> Iterator[str]:
    def group(result: Result) -> str:
        return result.column.split()[0] if by_type else result.column

    for column in dict.fromkeys(map(group, results)):
        if ratios := [r.speed_up for r in results if group(r) == column and r.speed_up]:
            mean = geometric_mean(ratios)
            yield f"- {column}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x."
    for result in results:
        for name, why in result.failures.items():
            yield f"- FAILED: {name} on {result.row}, {result.column}: {why}"


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if faltung failed or gave a wrong result. A missed target is no failure."""
    parser, start = _parser(), time.perf_counter()
    arguments = parser.parse_args(argv)
    cases = [Case(row, column) for column in COLUMNS[arguments.device] for row in ROWS]
    if arguments.seed is not None:
        cases = [networks.draw(arguments.device, arguments.seed, n) for n in arguments.cases]
    cases = [case for case in cases if arguments.columns.search(case.column.name)]
    cases = [case for case in cases if arguments.pattern.search(case.row.name)]
    if not cases:
        parser.error("that leaves nothing to time")
    faltung.set_threads(arguments.threads)
    device = importlib.import_module(f"bench.layers_{arguments.device}")

    def make(case: Case) -> dict[str, faltung.Conv2d]:
        layouts = [arguments.layout] if arguments.layout else LAYOUTS
        return {layout: device.prepared(case, layout) for layout in layouts}

    # Compiling is most of a GPU run, and needs no GPU.
    with ThreadPoolExecutor() as pool:
        layers = list(pool.map(make, cases))
    print(f"## {device.describe()}, microseconds\n")
    print(f"| Layer | Column | NCHW | NHWC | {device.PEER} | Speed-up |", end="")
    print(" Plans (error) |" * arguments.verbose)
    print("|---|---|--:|--:|--:|--:|" + "---|" * arguments.verbose)
    results = []
    for case in cases:
        results.append(_measure(case, layers.pop(0), device, arguments))
        print(_line(results[-1], verbose=arguments.verbose), flush=True)
        if arguments.json:
            rows = [asdict(result) | {"speed_up": result.speed_up} for result in results]
            report = {"device": device.describe(), "rows": rows}
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    summary = _summary(results, by_type=arguments.seed is not None)
    print("", *summary, f"- The run took {time.perf_counter() - start:.0f} s.", sep="\n")
    return int(any(name.startswith("faltung") for result in results for name in result.failures))


if __name__ == "__main__":
    sys.exit(main())
