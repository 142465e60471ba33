"""The CPU's floor and peers: OpenCV, SciPy, libvips and libblur."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from bench.contender import Call, Contender, Peer
from bench.measure import wall_seconds
from bench.workloads import Workload


def describe() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())}, {faltung.get_threads()} threads"


def buffers(workload: Workload) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
    return [workload.image.pixels()], [_output(workload)]


def _output(workload: Workload) -> NDArray[Any]:
    """Filled, so that no call pays for its page faults."""
    return np.ones(workload.output_shape, workload.image.pixels().dtype)


def synchronize() -> None:
    """Calls on the CPU are done when they return."""


def seconds(workload: Workload, calls: Sequence[Call], estimate: float) -> float:
    return wall_seconds(calls, estimate)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def floors(workload: Workload) -> list[Contender]:
    x, threads = workload.image.pixels(), faltung.get_threads()
    out = np.ones_like(x)
    bands = np.array_split(out, threads), np.array_split(x, threads)
    return [
        Contender("copy", [partial(np.copyto, out, x)]),
        Contender("threaded copy", [lambda: list(_pool(threads).map(np.copyto, *bands))]),
    ]


def _opencv(workload: Workload) -> Iterator[Contender]:
    import cv2

    cv2.setNumThreads(faltung.get_threads())
    size, taps = workload.size, (workload.taps, workload.taps)

    def call(x: NDArray[Any], out: NDArray[Any]) -> Call:
        if workload.kind == "dense":
            return partial(cv2.filter2D, x, -1, workload.weights.astype(np.float32), out)
        if workload.kind == "gaussian":
            return partial(cv2.GaussianBlur, x, taps, size, out)
        return partial(cv2.blur, x, taps, out)

    x, out = workload.image.pixels(), _output(workload)
    yield Contender("OpenCV", [call(x, out)], lambda: out, "reflect")
    if workload.small:
        return
    if workload.kind == "gaussian":
        factor = workload.factor.astype(np.float32)
        two_passes = partial(cv2.sepFilter2D, x, -1, factor, factor, out)
        yield Contender("OpenCV separable", [two_passes], lambda: out, "reflect")
    if workload.kind == "gaussian" and workload.taps > 32:
        dense = partial(cv2.filter2D, x, -1, workload.weights.astype(np.float32), out)
        yield Contender("OpenCV dense", [dense], lambda: out, "reflect")
    if x.ndim == 3:
        planes = np.ascontiguousarray(x.transpose(2, 0, 1))
        results = np.ones_like(planes)
        calls = list(map(call, planes, results))
        each = [lambda: [call() for call in calls]]
        yield Contender("OpenCV planar", each, lambda: results.transpose(1, 2, 0), "reflect")


def _scipy(workload: Workload) -> Iterator[Contender]:
    from scipy import fft, ndimage, signal

    x, out, size = workload.image.pixels(), _output(workload), workload.size
    weights = workload.weights.reshape(workload.weights.shape + (1,) * (x.ndim - 2))
    call: Call
    if workload.kind == "dense" and size > 11:
        flipped, last = weights[::-1, ::-1].astype(np.float32), [out]

        def through_fft() -> None:
            with fft.set_workers(faltung.get_threads()):
                full = signal.fftconvolve(x.astype(np.float32, copy=False), flipped, axes=(0, 1))
            last[0] = full[size // 2 :, size // 2 :][: x.shape[0], : x.shape[1]]

        yield Contender("SciPy FFT", [through_fft], lambda: last[0], "constant")
        return
    if workload.kind == "dense":
        call = partial(ndimage.correlate, x, weights, out)
    elif workload.kind == "gaussian":
        call = partial(ndimage.gaussian_filter, x, size, output=out, axes=(0, 1))
    else:
        call = partial(ndimage.uniform_filter, x, size, out, axes=(0, 1))
    yield Contender("SciPy", [call], lambda: out)


def _libvips(workload: Workload) -> Iterator[Contender]:
    import pyvips

    # It has only direct sums, which take seconds beyond these sizes.
    if workload.small or workload.taps > (15 if workload.kind == "dense" else 257):
        return
    # Its cache would hand back the last result.
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(faltung.get_threads())
    image, out = workload.image, _output(workload)
    shape = (image.width, image.height, image.channels, "float" if image.type == "f32" else "uchar")
    source = pyvips.Image.new_from_memory(image.pixels().data, *shape)
    weights = workload.weights if workload.kind == "dense" else workload.factor[None]
    # Only whole weights reach its SIMD path.
    precision = "float" if image.type == "f32" else "integer"
    if precision == "integer":
        weights = np.rint(weights * 2**14)
    mask = pyvips.Image.new_from_list(weights.tolist(), scale=float(weights.sum()))
    operation = source.conv if workload.kind == "dense" else source.convsep

    def call() -> None:
        operation(mask, precision=precision).write(pyvips.Image.new_from_memory(out.data, *shape))

    yield Contender("libvips", [call], lambda: out, "edge")


class _Job(ctypes.Structure):
    """See bench/libblur."""

    _fields_ = (
        ("source", ctypes.c_void_p),
        ("target", ctypes.c_void_p),
        ("height", ctypes.c_uint32),
        ("width", ctypes.c_uint32),
        ("channels", ctypes.c_uint32),
        ("is_float", ctypes.c_bool),
        ("taps", ctypes.c_uint32),
        ("weights", ctypes.c_void_p),
        ("sigma", ctypes.c_double),
    )


def _libblur(workload: Workload) -> Iterator[Contender]:
    # In version 0.24, a dense filter of a float image gets the last columns wrong.
    largest_dense = 0 if workload.image.type == "f32" else 31
    if workload.small or (workload.kind == "dense" and workload.size > largest_dense):
        return
    target = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target"))
    built = target / "release" / f"libbench_libblur.{'dylib' if sys.platform == 'darwin' else 'so'}"
    run = ctypes.CDLL(os.environ.get("BENCH_LIBBLUR", str(built))).run
    run.restype = ctypes.c_bool
    if workload.kind == "box":
        # It takes odd sizes only, and its cost does not depend on the size.
        workload = replace(workload, size=workload.size | 1)
    image, out, weights = workload.image, _output(workload), workload.weights.astype(np.float32)

    def call() -> None:
        job = _Job(
            *(image.pixels().ctypes.data, out.ctypes.data),
            *(image.height, image.width, image.channels, image.type == "f32", workload.taps),
            weights.ctypes.data if workload.kind == "dense" else None,
            workload.size if workload.kind == "gaussian" else 0,
        )
        if not run(ctypes.byref(job)):
            raise RuntimeError("libblur refused the job")

    yield Contender("libblur", [call], lambda: out, "edge", computes=workload)


PEERS: dict[str, Peer] = {
    "OpenCV": _opencv,
    "SciPy": _scipy,
    "libvips": _libvips,
    "libblur": _libblur,
}
