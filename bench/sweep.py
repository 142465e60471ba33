"""Times seeded random filters beside the peers, and ranks them by their ratio to the best."""

import argparse
import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

import faltung
from bench import report
from bench.draw import add_options, drawn
from bench.measure import Device, Measurement, chosen_peers, measure

_WORST_SHOWN = 10


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    option = parser.add_argument
    add_options(parser)
    option("--peers", default="all", help="all, none, or names such as opencv,libblur")
    option("--threads", type=int, help="for faltung, OpenCV, libvips and SciPy's FFT")
    option("--rounds", type=int, default=5, help="samples for each median (default: 5)")
    option("--budget", type=float, default=0.1, help="seconds for one contender on one case (0.1)")
    option("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    option("--list", action="store_true", help="name the cases and stop")
    option("-v", "--verbose", action="store_true", help="show every peer's time, and the plans")
    return parser


def _summary(rows: Sequence[Measurement]) -> Iterator[str]:
    rated = [(ratio, row) for row in rows if (ratio := report.speedup(row))]
    if not rated:
        return
    rated.sort(key=lambda pair: pair[0])
    ratios = [ratio for ratio, _ in rated]
    yield f"- Slower than the best peer: {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}."
    timed = [(r.allocating or 0) / (r.time or 1) for _, r in rated if r.allocating]
    yield f"- Without `out=`, a call takes {geometric_mean(timed):.2f}x as long."
    colds = sorted(row.cold or 0 for _, row in rated)
    median, most = report.duration(colds[len(colds) // 2]), report.duration(colds[-1])
    yield f"- A first call takes {median} in the median, and at most {most}."
    yield from ["", "The worst ratios:", "", report.HEADER]
    yield from (report.line(row) for _, row in rated[:_WORST_SHOWN])


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if faltung failed or gave a wrong result. A missed target is no failure."""
    arguments = _parser().parse_args(argv)
    cases = drawn(arguments)
    if arguments.list:
        print(*(f"{number} {case.name}" for number, case in cases.items()), sep="\n")
        return 0
    faltung.set_threads(arguments.threads)
    device: Device = importlib.import_module(f"bench.{arguments.device}")
    peers, rows = chosen_peers(device, arguments.peers), []
    print(f"## {device.describe()}, seed {arguments.seed}\n")
    print("| Case " + report.HEADER.replace("\n", "\n|--:"))
    for number, case in cases.items():
        rows.append(measure(case, device, peers, arguments.rounds, arguments.budget))
        print(f"| {number} {report.line(rows[-1])}", flush=True)
        if arguments.json:
            figures = report.as_json(device.describe(), rows) | {"seed": arguments.seed}
            arguments.json.write_text(json.dumps(figures | {"cases": list(cases)}) + "\n")
    print("", *report.summary(rows, verbose=arguments.verbose), *_summary(rows), sep="\n")
    return int(any(row.has_failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
