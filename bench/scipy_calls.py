"""Times `faltung.ndimage` and `faltung.signal` beside SciPy, and Dask beside dask-image."""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import faltung
from bench.contender import Call
from bench.cpu import describe
from bench.measure import wall_seconds
from bench.report import duration

_RNG = np.random.default_rng(0)
_CALLS: list[tuple[str, str, tuple[int, ...] | float | None]] = [
    ("ndimage", "correlate", (5, 5)),
    ("ndimage", "convolve", (3, 3)),
    ("ndimage", "correlate1d", (5,)),
    ("ndimage", "convolve1d", (9,)),
    ("ndimage", "gaussian_filter", 2),
    ("ndimage", "gaussian_filter1d", 2),
    ("ndimage", "uniform_filter", 5),
    ("ndimage", "uniform_filter1d", 5),
    ("ndimage", "gaussian_laplace", 2),
    ("ndimage", "sobel", None),
    ("ndimage", "prewitt", None),
    ("ndimage", "laplace", None),
    ("signal", "convolve2d", (5, 5)),
    ("signal", "correlate2d", (3, 3)),
    ("signal", "fftconvolve", (31, 31)),
    ("signal", "oaconvolve", (15, 15)),
]
"""Each function with the shape of its random weights, or its σ or size."""


def _require_same(ours: Any, theirs: Any) -> None:
    tolerance = {"float32": 1e-5, "float64": 1e-12}[theirs.dtype.name]
    assert ours.dtype == theirs.dtype
    assert ours.shape == theirs.shape
    assert abs(ours - theirs).max() <= tolerance * max(1, abs(theirs).max())


def _in_turns(timers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    samples = [[timer() for timer in timers] for _ in range(rounds)]
    return [median(times) for times in zip(*samples, strict=True)]


def _race(calls: Sequence[Call], rounds: int) -> list[float]:
    _require_same(*(call() for call in calls[:2]))
    return _in_turns([partial(wall_seconds, [c], wall_seconds([c], 1)) for c in calls], rounds)


def _with_fft_threads(call: Call) -> object:
    from scipy import fft

    with fft.set_workers(faltung.get_threads()):
        return call()


def functions(side: int, dtype: str, pattern: re.Pattern[str], rounds: int) -> None:
    import scipy

    x, ratios = _RNG.random((side, side)).astype(dtype), []
    print(f"\n| {dtype} {side}x{side} | faltung | SciPy | Speed-up |\n|---|--:|--:|--:|")
    for module, name, given in _CALLS:
        if not pattern.search(name):
            continue
        argument = _RNG.random(given).astype(dtype) if isinstance(given, tuple) else given
        arguments = (x,) if argument is None else (x, argument)
        calls = [partial(getattr(getattr(p, module), name), *arguments) for p in (faltung, scipy)]
        if name in ("fftconvolve", "oaconvolve"):
            calls.append(partial(_with_fft_threads, calls[1]))
        ours, *peers = _race(calls, rounds)
        theirs = min(peers)
        ratios.append(theirs / ours)
        label = f"{name} {'x'.join(map(str, np.atleast_1d(given))) if given else ''}".strip()
        print(f"| {label} | {duration(ours)} | {duration(theirs)} | {ratios[-1]:.1f}x |")
    print(f"| Geometric mean | | | {geometric_mean(ratios):.1f}x |")


def chunked(side: int, chunk: int, rounds: int) -> None:
    """From chunks in the workers' memory to the same, the building of the graph included."""
    import dask.array as da
    from dask_image.ndfilters import gaussian_filter
    from distributed import Client, wait

    filters = faltung.ndimage.gaussian_filter, gaussian_filter
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client:
        client.run(_use_one_thread)
        x = da.random.default_rng(0).random((side, side), np.float32, chunks=chunk).persist()
        wait(x)
        seam = (slice(chunk - 50, chunk + 50),) * 2
        _require_same(*(blur(x, 8)[seam].compute() for blur in filters))

        def seconds(blur: Callable[[Any, float], Any]) -> float:
            start = time.perf_counter()
            wait(result := blur(x, 8).persist())
            elapsed = time.perf_counter() - start
            # Or the next round would find these chunks already computed.
            client.cancel(result)
            while len(client.who_has()) > x.npartitions:
                time.sleep(0.01)
            return elapsed

        # The second of two runs gets the memory that the first has freed, whose pages cost less.
        times = _in_turns([partial(seconds, blur) for blur in filters for _ in range(2)], rounds)
    print(f"\nGaussian σ 8, float32 {side}x{side} in {chunk}x{chunk} chunks, two workers:")
    print("\n| Run | faltung | dask-image | Speed-up |\n|---|--:|--:|--:|")
    for label, (ours, theirs) in {"First": times[::2], "Repeated": times[1::2]}.items():
        print(f"| {label} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.1f}x |")


def _use_one_thread() -> None:
    faltung.set_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scipy_calls", description=__doc__)
    option = parser.add_argument
    option("part", choices=["small", "large", "dask"], help="32x32, 2048x2048, or Dask")
    option("pattern", nargs="?", default="", type=re.compile, help="for the names of functions")
    option("--chunk", type=int, default=2048, help="the side of a Dask chunk (default: 2048)")
    option("--rounds", type=int, default=5, help="samples for each median (default: 5)")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not any(arguments.pattern.search(call[1]) for call in _CALLS):
        parser.error("that leaves nothing to time")
    print(f"## {describe()}")
    if arguments.part == "dask":
        return chunked(8192, arguments.chunk, arguments.rounds)
    for dtype in "float32", "float64":
        side = 32 if arguments.part == "small" else 2048
        functions(side, dtype, arguments.pattern, arguments.rounds)


if __name__ == "__main__":
    main()
