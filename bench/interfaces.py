"""Times the sweep's cases by the clock through Rust, Python and the command line."""

import argparse
import importlib
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import numpy as np

from bench import reference, report
from bench.built import built
from bench.contender import Call, faltung_call
from bench.draw import add_options, drawn
from bench.images import TYPES
from bench.measure import Device, once
from bench.workloads import Workload

_SAMPLES = 5
_SAMPLE_SECONDS = 2e-3
_COLUMNS = [
    "Rust, first call",
    "Rust, kept plan",
    "Rust, new plan and output",
    "Python, first call",
    "Python with `out=`",
    "Python without",
    "Command",
    "Copying the file",
]
# An array file with more channels than this is read as a stack of pages.
_MOST_FILE_CHANNELS = 4


def _output_type(workload: Workload) -> str:
    return next(name for name, dtype in TYPES.items() if dtype == workload.output_type)


def _rust(workload: Workload, folder: Path) -> list[float]:
    image, kernel = workload.image, workload.kernel
    form = "box" if kernel.kind == "box" else "separable" if len(kernel.terms) == 1 else "dense"
    weights = np.concatenate(kernel.terms[0]) if form == "separable" else kernel.weights
    weights.tofile(folder / "weights")
    image.pixels().tofile(folder / "input")
    words = (
        *(built("faltung-bench-rust"), folder, workload.device, image.type, _output_type(workload)),
        *(image.planes, image.height, image.width, image.channels, form, *kernel.shape),
        *(workload.mode, workload.border, workload.stride, workload.dilation),
    )
    times = subprocess.check_output(list(map(str, words))).split()
    result = np.fromfile(folder / "output", workload.output_type).reshape(workload.output_shape)
    reference.check(workload, result, workload.border, strict=True)
    return list(map(float, times))


def _python(workload: Workload, device: Device) -> list[float]:
    def repeated(call: Call) -> float:
        count = 1 + int(_SAMPLE_SECONDS / once(device, call))

        def batch() -> None:
            for _ in range(count):
                call()

        return median(once(device, batch) for _ in range(_SAMPLES)) / count

    (x, *_), (out, *_) = device.buffers(workload)
    into, allocating = faltung_call(workload, x, out), faltung_call(workload, x)
    times = [once(device, into), repeated(into), repeated(allocating)]
    reference.check(workload, out, workload.border, strict=True)
    return times


def _command(workload: Workload, folder: Path) -> list[float]:
    """From one .npy file to another, as a whole process; and `cp` on the same file."""
    if workload.image.channels > _MOST_FILE_CHANNELS:
        return []
    kernel, source, result = workload.kernel, folder / "in.npy", folder / "out.npy"
    np.save(source, workload.image.pixels())
    np.save(folder / "kernel.npy", kernel.weights)
    named = {
        "sobel": "--sobel=x",
        "laplace": "--laplace",
        "box": "--box={}x{}".format(*kernel.shape),
    }
    named |= {kind: f"--{kind}={kernel.size}" for kind in ("gaussian", "unsharp", "log", "disk")}
    options = ["mode", "border", "stride", "dilation", "device"]
    words = [
        *(built("faltung"), "filter", source, "-o", result, f"--dtype={_output_type(workload)}"),
        named.get(kernel.kind, f"--kernel={folder / 'kernel.npy'}"),
        *(f"--{option}={getattr(workload, option)}" for option in options),
    ]
    # The driver takes most of a second to start, so one run says enough there.
    runs = 3 if workload.device == "cpu" else 1
    times = [_process_seconds(words, runs), _process_seconds(["cp", source, folder / "copy"], runs)]
    written = np.load(result).reshape(workload.output_shape)
    reference.check(workload, written, workload.border, strict=True)
    return times


def _process_seconds(words: Sequence[object], runs: int) -> float:
    def run() -> float:
        start = time.perf_counter()
        subprocess.check_call(list(map(str, words)))
        return time.perf_counter() - start

    return median(run() for _ in range(runs))


def _row(name: str, cell: Callable[[int], float | None]) -> str:
    return f"| {name} | {' | '.join(report.duration(cell(i)) for i in range(len(_COLUMNS)))} |"


def main(argv: Sequence[str] | None = None) -> int:
    """A wrong result is an exception."""
    parser = argparse.ArgumentParser(prog="python -m bench.interfaces", description=__doc__)
    add_options(parser)
    arguments = parser.parse_args(argv)
    device: Device = importlib.import_module(f"bench.{arguments.device}")
    print(f"## {device.describe()}, seed {arguments.seed}\n")
    print(f"| Workload | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * len(_COLUMNS)}")
    rows = []
    for case in drawn(arguments).values():
        # A file holds no view.
        case = replace(case, image=replace(case.image, margin=0))
        with TemporaryDirectory() as name:
            times = _rust(case, Path(name)) + _python(case, device) + _command(case, Path(name))
        rows.append(dict(enumerate(times)))
        print(_row(case.name, rows[-1].get), flush=True)
    if complete := [row for row in rows if len(row) == len(_COLUMNS)]:
        label = f"Geometric mean of the {len(complete)} complete rows"
        print(_row(label, lambda i: geometric_mean(row[i] for row in complete)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
