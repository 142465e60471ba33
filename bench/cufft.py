"""Convolution through cuFFT, with its plans and the kernel's spectrum made beforehand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda.cufft import CUFFT_FORWARD, CUFFT_INVERSE
from cupyx.scipy.fft import get_fft_plan, next_fast_len

from bench import reference
from bench.contender import Contender
from bench.resident import is_resident_filter, resident, working_type
from bench.workloads import Workload

# Under this, a direct sum is always sooner done.
_LEAST_TAPS = 36

_load = cupy.ElementwiseKernel(
    "raw T x, int64 first, int32 row, int32 column",
    "W y",
    "y = row < 0 || column < 0 ? 0 : x[first + row + column]",
    "load_planes",
)
_store = cupy.ElementwiseKernel(
    "W sum, W least, W most", "T y", "y = rint(min(max(sum, least), most))", "store_planes"
)


def contenders(workload: Workload) -> Iterator[Contender]:
    if not is_resident_filter(workload):
        return
    if workload.group != "sweep":
        yield _circular(workload)
    elif workload.kernel.weights.size >= _LEAST_TAPS:
        yield _whole_job(workload)


def _correlator(workload: Workload, planes: Any, origin: tuple[int, int]) -> Callable[..., None]:
    """Correlates planes of this shape and type circularly, from one array into another."""
    count, height, width = planes.shape
    spectrum = cupy.empty((count, height, width // 2 + 1), np.result_type(planes.dtype, "F"))
    there = get_fft_plan(planes, axes=(1, 2), value_type="R2C")
    back = get_fft_plan(spectrum, shape=(height, width), axes=(1, 2), value_type="C2R")
    rows, columns = (o - cupy.arange(span) for o, span in zip(origin, workload.span, strict=True))
    mirrored = cupy.zeros_like(planes)
    mirrored[0, rows[:, None], columns] = cupy.asarray(workload.weights / (height * width))
    there.fft(mirrored, spectrum, CUFFT_FORWARD)
    response = spectrum[0].copy()

    def correlate(x: Any, out: Any) -> None:
        there.fft(x, spectrum, CUFFT_FORWARD)
        cupy.multiply(spectrum, response, out=spectrum)
        back.fft(spectrum, out, CUFFT_INVERSE)

    return correlate


def _circular(workload: Workload) -> Contender:
    """On float32 planes of the image's size: it is spared all padding and conversion."""
    image = workload.image
    planar = (image.in_four_axes(x).transpose(0, 3, 1, 2) for x in resident(workload)[0])
    inputs = [x.astype("float32", "C").reshape(-1, image.height, image.width) for x in planar]
    out, correlate = cupy.empty_like(inputs[0]), _correlator(workload, inputs[0], workload.before)
    calls = [partial(correlate, x, out) for x in inputs]
    return Contender("cuFFT", calls, lambda: image.in_own_axes(_kept(workload, out)), "wrap")


def _kept(workload: Workload, planes: Any) -> Any:
    """A view of the outputs among the planes, in the image's four axes."""
    image, (height, width), step = workload.image, workload.unstrided, workload.stride
    split = planes.reshape(image.planes, image.channels, *planes.shape[1:])
    return split[:, :, :height:step, :width:step].transpose(0, 2, 3, 1)


def _whole_job(workload: Workload) -> Contender:
    """One kernel pads and converts into planes of a fast size, and one crops and rounds."""
    image, (inputs, outputs) = workload.image, resident(workload)
    steps = [stride // image.dtype.itemsize for stride in image.in_four_axes(inputs[0]).strides]
    tables, origin = reference.sources(workload, workload.border), (0, 0)
    sides = [next_fast_len(table.size, real=True) for table in tables]
    if workload.border == "wrap" and workload.mode == "same":
        own_sides = [image.height, image.width]
        if own_sides == [next_fast_len(side) for side in own_sides]:
            tables, origin, sides = list(map(np.arange, own_sides)), workload.before, own_sides
    rows, columns = (
        cupy.asarray(np.pad(table * step, (0, side - table.size), constant_values=-1), "int32")
        for table, step, side in zip(tables, steps[1:3], sides, strict=True)
    )
    firsts = np.add.outer(np.arange(image.planes) * steps[0], np.arange(image.channels))
    first = cupy.asarray(firsts.reshape(-1, 1, 1))
    planes = cupy.empty((first.size, *sides), working_type(workload))
    correlate, kept = _correlator(workload, planes, origin), _kept(workload, planes)

    def call(x: Any, out: Any) -> None:
        _load(x, first, rows[:, None], columns, planes)
        correlate(planes, planes)
        if out.dtype.kind == "f":
            cupy.copyto(out, kept, "same_kind")
        else:
            _store(kept, np.iinfo(out.dtype).min, np.iinfo(out.dtype).max, out)

    flat = [cupy.ndarray((1,), x.dtype, x.data) for x in inputs]
    calls = [partial(call, x, image.in_four_axes(y)) for x, y in zip(flat, outputs, strict=True)]
    return Contender("cuFFT", calls, lambda: outputs[0], workload.border)
