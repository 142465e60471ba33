"""Times frames with stars, NaNs or a fill against a clean one, under large kernels."""

import argparse
import importlib
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from bench.kernels import Kernel
from bench.measure import Device, once
from bench.workloads import SQUARE, Workload

_STARS = 3000


def _frames() -> dict[str, tuple[NDArray[Any], dict[str, Any]]]:
    random, sky = np.random.default_rng(2), SQUARE.pixels() + 1
    stars, filled = sky.copy(), sky.copy()
    stars.flat[random.integers(sky.size, size=_STARS)] = 1e6
    filled[: sky.shape[0] // 2, : sky.shape[1] // 3] = -9999
    holes = np.where(random.random(sky.shape) < 0.01, np.float32("nan"), sky)
    return {
        "Clean": (sky, {}),
        "Stars": (stars, {}),
        "1% NaNs": (holes, {}),
        "The same, interpolated": (holes, {"nan": "interpolate"}),
        "A sixth at −9999": (filled, {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.frames", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    name = parser.parse_args().device
    device: Device = importlib.import_module(f"bench.{name}")
    library = importlib.import_module("cupy" if name == "cuda" else "numpy")
    frames = {title: (library.asarray(x), options) for title, (x, options) in _frames().items()}
    out = library.ones_like(frames["Clean"][0])

    print(
        f"## {device.describe()}\n\n| Kernel | {' | '.join(frames)} |\n|---|{'--:|' * len(frames)}"
    )
    for side in 15, 31, 63, 301:
        workload = Workload(name, "B", SQUARE, Kernel("dense", side))
        run = partial(faltung.correlate, kernel=workload.weights, out=out)
        calls = [partial(run, x, **options) for x, options in frames.values()]
        estimates = [min(once(device, call), once(device, call)) for call in calls]
        pairs = list(zip(calls, estimates, strict=True))
        samples = [[device.seconds(workload, [c], t) for c, t in pairs] for _ in range(5)]
        clean, *others = map(median, zip(*samples, strict=True))
        ratios = " | ".join(f"{time / clean:.1f}x" for time in others)
        print(f"| {side}x{side} | {1e3 * clean:.3g} ms | {ratios} |")


if __name__ == "__main__":
    main()
