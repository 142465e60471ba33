"""The CPU's floor and peers: OpenCV, SciPy, libvips and libblur."""

import ctypes
import platform
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from bench.built import built_library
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
    return np.ones(workload.output_shape, workload.output_type)


def synchronize() -> None:
    """Calls on the CPU are done when they return."""


def seconds(workload: Workload, calls: Sequence[Call], estimate: float) -> float:
    return wall_seconds(calls, estimate)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def floors(workload: Workload) -> list[Contender]:
    x, threads = np.ones(workload.copied_bytes, np.uint8), faltung.get_threads()
    out = np.ones_like(x)
    bands = np.array_split(out, threads), np.array_split(x, threads)
    return [
        Contender("copy", [partial(np.copyto, out, x)]),
        Contender("threaded copy", [lambda: list(_pool(threads).map(np.copyto, *bands))]),
    ]


def _opencv(workload: Workload) -> Iterator[Contender]:
    from bench import opencv

    return opencv.contenders(workload)


def _scipy(workload: Workload) -> Iterator[Contender]:
    from scipy import fft, ndimage, signal

    plain = workload.plain()
    image, kernel, axes = plain.image, plain.kernel, plain.image.axes
    # It can be the best peer only where the others' time goes into the calls themselves.
    if workload.group == "sweep" and image.height * image.width > 2**12:
        return
    x, out = image.pixels(), _output(plain)
    weights = image.in_own_axes(plain.weights[None, :, :, None])
    call: Call
    if kernel.kind == "gaussian" and plain.dilation == 1:
        call = partial(ndimage.gaussian_filter, x, kernel.size, output=out, axes=axes)
    elif kernel.kind == "box" and plain.dilation == 1:
        call = partial(ndimage.uniform_filter, x, kernel.shape, out, axes=axes)
    elif kernel.weights.size <= 11 * 11:
        origin = [before - span // 2 for before, span in zip(plain.before, plain.span, strict=True)]
        call = partial(ndimage.correlate, x, plain.weights, out, origin=origin, axes=axes)
    else:
        flipped, last = np.flip(weights).astype(np.result_type(x, np.float32)), [out]
        top, left = (span - 1 - b for span, b in zip(plain.span, plain.before, strict=True))

        def through_fft() -> None:
            with fft.set_workers(faltung.get_threads()):
                full = signal.fftconvolve(x.astype(flipped.dtype, copy=False), flipped, axes=axes)
            same = image.in_four_axes(full)[:, top : top + image.height, left : left + image.width]
            last[0] = image.in_own_axes(same)

        yield Contender("SciPy FFT", [through_fft], lambda: last[0], "constant", plain)
        return
    yield Contender("SciPy", [call], lambda: out, computes=plain)


def _is_one_block(workload: Workload) -> bool:
    """Whether a peer that takes one contiguous image and keeps its type can serve."""
    image = workload.image
    is_whole = image.planes == 1 and image.margin == 0
    return is_whole and workload.output_type == image.dtype and not workload.small


def _libvips(workload: Workload) -> Iterator[Contender]:
    import pyvips

    plain = workload.plain()
    image, terms = plain.image, plain.terms
    is_separable = len(terms) == 1 and np.array_equal(*terms[0])
    # It has only direct sums, which take seconds beyond these sizes; a call takes a millisecond.
    is_too_slow = max(plain.span) > (257 if is_separable else 15) or image.size < 2**17
    is_centred = plain.before == (plain.span[0] // 2, plain.span[1] // 2)
    if is_too_slow or not (_is_one_block(plain) and is_centred and image.type in ("u8", "f32")):
        return
    # Its cache would hand back the last result.
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(faltung.get_threads())
    out = _output(plain)
    shape = (image.width, image.height, image.channels, "float" if image.type == "f32" else "uchar")
    source = pyvips.Image.new_from_memory(image.pixels().data, *shape)
    weights, scale = terms[0][0][None] if is_separable else plain.weights, 1.0
    # Only whole weights reach its SIMD path.
    precision = "float" if image.type == "f32" else "integer"
    if precision == "integer":
        weights, scale = np.rint(weights * 2**14), 2**14
    mask = pyvips.Image.new_from_list(weights.tolist(), scale=scale)
    operation = source.convsep if is_separable else source.conv

    def call() -> None:
        operation(mask, precision=precision).write(pyvips.Image.new_from_memory(out.data, *shape))

    yield Contender("libvips", [call], lambda: out, "nearest", plain)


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
    plain = workload.plain()
    image, kernel = plain.image, plain.kernel
    if kernel.kind == "box" and kernel.width is None:
        # It takes odd sizes only, and its cost does not depend on the size.
        kernel = replace(kernel, size=int(kernel.size) | 1)
        plain = replace(plain, kernel=kernel)
    (rows, columns), is_dense = kernel.shape, kernel.kind not in ("box", "gaussian")
    is_square = rows == columns and rows % 2 == 1 and plain.dilation == 1
    is_known = image.type in ("u8", "f32") and image.channels in (1, 3)
    # In version 0.24, a dense filter of a float image gets the last columns wrong.
    is_too_large = is_dense and rows > (0 if image.type == "f32" else 31)
    if is_too_large or not (_is_one_block(plain) and is_square and is_known):
        return
    run = ctypes.CDLL(str(built_library("bench_libblur"))).run
    run.restype = ctypes.c_bool
    out, weights = _output(plain), kernel.weights.astype(np.float32)
    job = _Job(
        *(image.pixels().ctypes.data, out.ctypes.data),
        *(image.height, image.width, image.channels, image.type == "f32", rows),
        weights.ctypes.data if is_dense else None,
        kernel.size if kernel.kind == "gaussian" else 0,
    )

    # The default argument keeps the arrays alive.
    def call(_: object = (image.pixels(), weights)) -> None:
        if not run(ctypes.byref(job)):
            raise RuntimeError("libblur refused the job")

    yield Contender("libblur", [call], lambda: out, "nearest", plain)


PEERS: dict[str, Peer] = {
    "OpenCV": _opencv,
    "SciPy": _scipy,
    "libvips": _libvips,
    "libblur": _libblur,
}
