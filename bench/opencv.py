"""OpenCV's ways to compute a workload."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

import faltung
from bench.contender import Call, Contender, in_turn
from bench.workloads import Workload

Array: TypeAlias = NDArray[Any]
Way: TypeAlias = Callable[[Array, Array], Call]
"""Binds a filter to one plane and its output."""

_FLOAT_DEPTHS = {"float32": cv2.CV_32F, "float64": cv2.CV_64F}
_MOST_SPLIT_PLANES = 16
_MOST_CHANNELS = 128


def contenders(workload: Workload) -> Iterator[Contender]:
    cv2.setNumThreads(faltung.get_threads())
    plain = workload.plain()
    image = plain.image
    x = image.in_four_axes(image.pixels())
    out = np.ones(x.shape, plain.output_type)
    ways = dict(_ways(plain))
    for name, way in ways.items():
        call = _on_planes(plain, way, x, out)
        yield Contender(name, [call], lambda: image.in_own_axes(out), "reflect101", plain)
        if workload.small:
            return
    if image.channels > 1 and image.planes * image.channels <= _MOST_SPLIT_PLANES:
        # It is spared the splitting and the merging.
        planes = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
        results = np.ones(planes.shape, out.dtype)
        stacks = (array.reshape(-1, image.height, image.width, 1) for array in (planes, results))
        call = _on_planes(plain, ways["OpenCV"], *stacks)
        merged = image.in_own_axes(results.transpose(0, 2, 3, 1))
        yield Contender("OpenCV planar", [call], lambda: merged, "reflect101", plain)
    if image.planes > 1:
        yield _planes_as_channels(plain, ways["OpenCV"], x)


def _planes_as_channels(workload: Workload, way: Way, x: Array) -> Contender:
    """Few calls for a stack of planes. It is spared rearranging them."""
    count, height, width, channels = x.shape
    group = min(count, _MOST_CHANNELS // channels)
    sources = [
        np.ascontiguousarray(part.transpose(1, 2, 0, 3)).reshape(1, height, width, -1)
        for part in np.split(x, range(group, count, group))
    ]
    targets = [np.ones(source.shape, workload.output_type) for source in sources]
    call = in_turn(list(map(partial(_on_planes, workload, way), sources, targets)))

    def result() -> Array:
        joined = np.concatenate(targets, axis=3).reshape(height, width, count, channels)
        return np.asarray(workload.image.in_own_axes(joined.transpose(2, 0, 1, 3)))

    return Contender("OpenCV stacked", [call], result, "reflect101", workload)


def _on_planes(workload: Workload, way: Way, x: Array, out: Array) -> Call:
    """Types that OpenCV does not filter go by way of a wider one, as its users' must."""
    wider = {"i8": np.int16, "i32": np.float64}.get(workload.image.type)
    is_box = workload.kernel.kind == "box" and workload.dilation == 1
    if wider is None or (is_box and workload.image.type == "i32"):
        return in_turn(list(map(way, x, out)))
    source = np.ones(x.shape, wider)
    is_direct = out.dtype.kind == "f" and wider is np.int16
    target = out if is_direct else np.ones_like(source)
    calls: list[Call] = [partial(np.copyto, source, x), *map(way, source, target)]
    return in_turn(calls + [partial(np.copyto, out, target, "unsafe")] * (not is_direct))


def _depth(out: Array) -> int:
    return int(_FLOAT_DEPTHS.get(out.dtype.name, -1))


def _taps(weights: Array, out: Array) -> Array:
    return weights.astype(np.float64 if out.dtype == np.float64 else np.float32)


def _ways(workload: Workload) -> Iterator[tuple[str, Way]]:
    """The first is the one that its users would take."""
    kernel, weights, terms = workload.kernel, workload.weights, workload.terms
    # It counts columns first.
    sides, anchor = kernel.shape[::-1], workload.before[::-1]

    def dense(x: Array, out: Array) -> Call:
        return partial(cv2.filter2D, x, _depth(out), _taps(weights, out), out, anchor)

    def separable(x: Array, out: Array) -> Call:
        second = np.ones_like(out) if len(terms) > 1 else out
        calls: list[Call] = [
            partial(cv2.sepFilter2D, x, _depth(to), _taps(row, to), _taps(column, to), to, anchor)
            for (column, row), to in zip(terms, (out, second), strict=False)
        ]
        return in_turn(calls + [partial(cv2.add, out, second, out)] * (len(terms) > 1))

    def gaussian(x: Array, out: Array) -> Call:
        return partial(cv2.GaussianBlur, x, sides, kernel.size, out)

    named: dict[str, Way] = {
        "gaussian": gaussian,
        "box": lambda x, out: partial(cv2.blur, x, sides, out),
        "sobel": lambda x, out: partial(cv2.Sobel, x, _depth(out), 1, 0, out),
        "unsharp": lambda x, out: in_turn(
            [gaussian(x, out), partial(cv2.addWeighted, x, 2, out, -1, 0, out)]
        ),
    }
    own = named.get(kernel.kind) if workload.dilation == 1 else None
    ways = [("", own)] if own else []
    if terms and not (own and kernel.kind in ("box", "sobel")):
        ways.append((" separable", separable))
    # From this size on, it transforms; a dilated kernel's zeros are skipped.
    is_worth_trying = max(workload.span) > 32 or workload.dilation > 1 or kernel.kind == "log"
    if not ways or (is_worth_trying and not (own and kernel.kind == "box")):
        ways.append((" dense", dense))
    for place, (name, way) in enumerate(ways):
        yield "OpenCV" + name * (place > 0), way
