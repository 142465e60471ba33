"""Checks a result against float64 sums, on windows at the corners, the edges and inside."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench.workloads import Workload

_WINDOW = 4


class WrongResultError(Exception):
    """A contender computed something else than the workload."""


def check(workload: Workload, result: Any, border: str, *, strict: bool) -> None:
    """`strict` is faltung's accuracy contract. A peer need only show it ran the same filter."""
    if tuple(result.shape) != workload.output_shape:
        raise WrongResultError(f"shape {tuple(result.shape)}, not {workload.output_shape}")
    if workload.kind == "pad":
        tolerance = 0.0
    elif workload.image.type == "f32":
        tolerance = 1e-5 if strict else 1e-3
    else:
        tolerance = 0.5 + 0.05 + 255e-5 if strict else 8
    result = _rows_first(workload, result)
    for (y, x), expected in _windows(workload, border).items():
        window = result[y : y + _WINDOW, x : x + _WINDOW]
        error = np.abs(np.array(window.tolist(), np.float64) - expected).max()
        if not error <= tolerance:
            raise WrongResultError(f"off by {error:.3g} near row {y}, column {x}")


def _rows_first(workload: Workload, array: Any) -> Any:
    return array.transpose(1, 2, 0) if workload.image.planar else array


@cache
def _windows(workload: Workload, border: str) -> dict[tuple[int, int], NDArray[np.float64]]:
    pixels, taps = _rows_first(workload, workload.image.pixels()), workload.taps
    random = np.random.default_rng(1)
    sides = [workload.output_shape[axis] - _WINDOW for axis in workload.image.axes]
    starts = [(0, int(random.integers(side)), side) for side in sides]
    # Index 0 stands for the constant border.
    padding: Any = (workload.before, workload.before + taps)
    mode: Any = border
    rows, columns = (np.pad(np.arange(1, n + 1), padding, mode) for n in pixels.shape[:2])

    windows = {}
    for y, x in product(*starts):
        down, across = rows[y:][: _WINDOW + taps - 1], columns[x:][: _WINDOW + taps - 1]
        patch = pixels[np.ix_(down - 1, across - 1)].astype(np.float64)
        patch[down == 0] = patch[:, across == 0] = 0
        if workload.kind == "dense":
            views = sliding_window_view(patch, (taps, taps), axis=(0, 1))
            windows[y, x] = np.einsum("...ij,ij->...", views, workload.weights)
        else:
            for axis in 0, 1:
                patch = sliding_window_view(patch, taps, axis) @ workload.factor
            windows[y, x] = patch
    return windows
