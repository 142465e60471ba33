"""Times faltung beside its peers, checking each result first, and prints Markdown."""

import argparse
import importlib
import json
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import faltung
from bench import report
from bench.images import TYPES
from bench.measure import Device, Measurement, chosen_peers, measure
from bench.workloads import WORKLOADS, Workload


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    option = parser.add_argument
    option("pattern", nargs="?", default="", type=re.compile, help="a regular expression for names")
    option("--device", choices=["cpu", "cuda"], help="default: all that are present")
    option(
        "--group", choices=["A", "B", "all", "sizes", "growth"], default="A", help="all is A and B"
    )
    option("--type", choices=TYPES, help="only images of this type")
    option("--peers", default="all", help="all, none, or names such as opencv,libblur")
    option("--threads", type=int, help="for faltung, OpenCV, libvips and SciPy's FFT")
    option("--rounds", type=int, default=15, help="samples for each median (default: 15)")
    option("--budget", type=float, help="seconds for one contender on one row (0.5; GPU: 0.05)")
    option("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    option("--list", action="store_true", help="name the selected rows and stop")
    option("-v", "--verbose", action="store_true", help="show every peer's time, and the plans")
    return parser


def _is_selected(workload: Workload, arguments: argparse.Namespace) -> bool:
    return (
        arguments.device in (None, workload.device)
        and workload.group in (("A", "B") if arguments.group == "all" else (arguments.group,))
        and arguments.type in (None, workload.image.type)
        and arguments.pattern.search(workload.name) is not None
    )


def _run(
    device: Device, workloads: Sequence[Workload], arguments: argparse.Namespace
) -> list[Measurement]:
    peers = chosen_peers(device, arguments.peers)
    budget = arguments.budget or (0.05 if workloads[0].device == "cuda" else 0.5)
    start, rows = time.perf_counter(), []
    print(report.HEADER)
    for workload in workloads:
        rows.append(measure(workload, device, peers, arguments.rounds, budget))
        print(report.line(rows[-1]), flush=True)
    print("", *report.summary(rows, verbose=arguments.verbose), sep="\n")
    print(f"- The run took {time.perf_counter() - start:.0f} s.\n")
    return rows


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if faltung failed or gave a wrong result. A missed target is no failure."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    selected = [workload for workload in WORKLOADS if _is_selected(workload, arguments)]
    if not selected or arguments.rounds < 1:
        parser.error("that leaves nothing to time; see --list --group all")
    if arguments.list:
        print(*(f"{row.device} {row.group} {row.name}" for row in selected), sep="\n")
        return 0
    faltung.set_threads(arguments.threads)

    results, failed = {}, False
    for name in dict.fromkeys(workload.device for workload in selected):
        try:
            if name == "cuda" and not any(key.startswith("cuda") for key in faltung.devices()):
                raise ImportError("there is no GPU")
            device: Device = importlib.import_module(f"bench.{name}")
        except ImportError as error:
            print(f"The {name} rows were skipped: {error}.")
            failed |= arguments.device == name
            continue
        print(f"## {device.describe()}\n")
        rows = _run(device, [row for row in selected if row.device == name], arguments)
        results[name] = report.as_json(device.describe(), rows)
        failed |= any(row.has_failed for row in rows)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
