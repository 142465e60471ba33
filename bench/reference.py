"""Checks a result against float64 sums, on windows at the corners, the edges and inside."""

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench.workloads import Workload

_WINDOW = 3
_NUMPY_BORDERS = {"nearest": "edge", "reflect101": "reflect"}


class WrongResultError(Exception):
    """A contender computed something else than the workload."""


def check(workload: Workload, result: Any, border: str, *, strict: bool) -> None:
    """`strict` is faltung's accuracy contract. A peer need only show it ran the same filter."""
    if tuple(result.shape) != workload.output_shape:
        raise WrongResultError(f"shape {tuple(result.shape)}, not {workload.output_shape}")
    result, tolerance = workload.image.in_four_axes(result), _tolerance(workload, strict=strict)
    for (plane, y, x, channel), exact in _windows(workload, border).items():
        window = result[plane, y : y + _WINDOW, x : x + _WINDOW, channel]
        expected = exact
        if workload.output_type.kind != "f":
            limits = np.iinfo(workload.output_type)
            expected = exact.clip(limits.min, limits.max)
        errors = np.abs(np.array(window.tolist(), np.float64) - expected)
        # Some peers wrap around where faltung saturates.
        error = errors.max(initial=0, where=strict | (np.abs(expected - exact) == 0))
        if not error <= tolerance:
            raise WrongResultError(f"off by {error:.3g} near row {y}, column {x}")


def _tolerance(workload: Workload, *, strict: bool) -> float:
    if workload.kernel.kind == "pad":
        return 0
    output = workload.output_type
    bound = float(np.abs(workload.kernel.weights).sum()) * workload.image.level
    if output.kind == "f":
        return bound * (1e-3 if not strict else 1e-13 if output == np.float64 else 1e-5)
    if not strict:
        return max(8, bound * 1e-3)
    return 0.5 + 0.05 * (output.itemsize == 1) + bound * (1e-13 if output == np.int32 else 1e-5)


def sources(workload: Workload, border: str) -> list[NDArray[np.intp]]:
    """For rows and for columns, where each place of the padded image is read; −1 for a constant."""
    sides = workload.image.height, workload.image.width
    mode: Any = _NUMPY_BORDERS.get(border, border)
    return [
        np.pad(np.arange(1, side + 1), (before, before + span), mode)[: outputs + span - 1] - 1
        for side, before, span, outputs in zip(
            sides, workload.before, workload.span, workload.unstrided, strict=True
        )
    ]


@lru_cache(16)
def _windows(workload: Workload, border: str) -> dict[tuple[int, ...], NDArray[np.float64]]:
    image, stride, dilation = workload.image, workload.stride, workload.dilation
    random = np.random.default_rng(1)
    sides = [max(workload.output_shape[axis] - _WINDOW, 0) for axis in image.axes]
    starts = [(0, int(random.integers(side + 1)), side) for side in sides]
    rows, columns = sources(workload, border)
    height, width = ((_WINDOW - 1) * stride + span for span in workload.span)

    windows: dict[tuple[int, ...], NDArray[np.float64]] = {}
    for turn, (y, x) in enumerate(product(*starts)):
        # From the first plane and channel to the last.
        plane, channel = ((count - 1) * turn // 8 for count in (image.planes, image.channels))
        down, across = rows[y * stride :][:height], columns[x * stride :][:width]
        patch = image.at([plane], down.clip(0), across.clip(0), [channel])[0, :, :, 0]
        patch = patch.astype(np.float64)
        patch[down < 0] = patch[:, across < 0] = 0
        views = sliding_window_view(patch, workload.span)[::stride, ::stride]
        taps = views[..., ::dilation, ::dilation]
        windows[plane, y, x, channel] = (taps * workload.kernel.weights).sum(axis=(2, 3))
    return windows
