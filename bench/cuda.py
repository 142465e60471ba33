"""The GPU's floor and peers: NPP, CuPy, cuFFT and PyTorch. CuPy holds the arrays and the clock."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import cycle, islice
from typing import Any

import cupy
import numpy as np

from bench import cpu, npp
from bench.contender import Call, Contender, Peer
from bench.measure import wall_seconds
from bench.workloads import Image, Workload

# Together they are far larger than the L2 cache.
_BUFFERS = 4
_CALLS_PER_SAMPLE = 8
_SAMPLE_SECONDS = 5e-3
_BALLAST_SECONDS = 6e-4


def describe() -> str:
    return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def synchronize() -> None:
    cupy.cuda.Device().synchronize()


@lru_cache(1)
def _inputs(image: Image) -> list[Any]:
    first = cupy.asarray(image.pixels())
    return [first] + [first.copy() for _ in range(_BUFFERS - 1)]


def buffers(workload: Workload) -> tuple[list[Any], list[Any]]:
    if workload.from_host:
        return cpu.buffers(workload)
    inputs = _inputs(workload.image)
    return inputs, [cupy.zeros(workload.output_shape, x.dtype) for x in inputs]


@cache
def _ballast() -> Any:
    return cupy.empty(2**31, cupy.uint8)


def seconds(workload: Workload, calls: Sequence[Call], estimate: float) -> float:
    """The GPU's time for one call, between two events."""
    if workload.from_host:
        return wall_seconds(calls, estimate)
    count = min(_CALLS_PER_SAMPLE, 1 + int(_SAMPLE_SECONDS / estimate))
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    # While the GPU clears this, the calls queue up, so that Python's share of them is not timed.
    for _ in range(1 + int(count * estimate / _BALLAST_SECONDS)):
        _ballast().data.memset_async(0, _ballast().nbytes)
    calls[-1]()
    start.record()
    for call in islice(cycle(calls), count):
        call()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3 / count


def floors(workload: Workload) -> list[Contender]:
    inputs = _inputs(workload.image)
    if workload.from_host:
        import cupyx

        # Uploading and downloading can overlap, so the floor is one of them.
        pinned = cupyx.zeros_like_pinned(workload.image.pixels())
        resident = cupy.empty_like(inputs[0])
        return [Contender("copy", [partial(resident.get, out=pinned)])]

    def copy(x: Any, out: Any) -> None:
        out.data.copy_from_device_async(x.data, x.nbytes)

    return [Contender("copy", [partial(copy, x, cupy.empty_like(x)) for x in inputs])]


def _is_resident_filter(workload: Workload) -> bool:
    return workload.kind != "pad" and not workload.from_host


def _npp(workload: Workload) -> Iterator[Contender]:
    too_slow = workload.kind == "dense" and workload.size > 21
    if _is_resident_filter(workload) and not too_slow:
        inputs, outputs = buffers(workload)
        for name, calls in npp.variants(workload, list(zip(inputs, outputs, strict=True))):
            outputs[0].data.memset(0, outputs[0].nbytes)
            yield Contender(name, calls, lambda: outputs[0], "edge")


def _cupy(workload: Workload) -> Iterator[Contender]:
    if workload.from_host:
        x, resident = workload.image.pixels(), _inputs(workload.image)[0]
        out = np.ones_like(x)
        yield Contender("CuPy copies alone", [lambda: (resident.set(x), resident.get(out=out))])
        return
    # It compiles a kernel for each size, which pays only where it can be the best peer.
    if (
        workload.kind not in ("gaussian", "box")
        or workload.taps > 33
        or workload.image.type != "f32"
    ):
        return
    from cupyx.scipy import ndimage

    inputs, outputs = buffers(workload)
    blur = ndimage.gaussian_filter if workload.kind == "gaussian" else ndimage.uniform_filter
    unchanged = 0 if workload.kind == "gaussian" else 1
    sizes = (workload.size, workload.size, unchanged)[: inputs[0].ndim]
    pairs = zip(inputs, outputs, strict=True)
    calls = [partial(blur, x, sizes, output=out, mode="nearest") for x, out in pairs]
    yield Contender("CuPy", calls, lambda: outputs[0], "edge")


@lru_cache(1)
def _transforms(image: Image) -> tuple[list[Any], Any, Any, Any]:
    """The image as float32 planes, room for their spectrum, and plans to there and back."""
    from cupyx.scipy.fft import get_fft_plan

    pixels = image.pixels()
    planar = pixels if image.planar else np.atleast_3d(pixels).transpose(2, 0, 1)
    first = cupy.asarray(planar.astype(np.float32, order="C"))
    spectrum = cupy.empty((image.channels, image.height, image.width // 2 + 1), cupy.complex64)
    there = get_fft_plan(first, axes=(1, 2), value_type="R2C")
    back = get_fft_plan(spectrum, shape=first.shape[1:], axes=(1, 2), value_type="C2R")
    return [first] + [first.copy() for _ in range(_BUFFERS - 1)], spectrum, there, back


def _cufft(workload: Workload) -> Iterator[Contender]:
    """Circular, and on float32 planes: it is spared all padding and conversion."""
    if not _is_resident_filter(workload):
        return
    from cupy.cuda.cufft import CUFFT_FORWARD, CUFFT_INVERSE

    image = workload.image
    inputs, spectrum, there, back = _transforms(image)
    # The kernel, mirrored about the origin, in each plane.
    places = workload.before - np.arange(workload.taps)
    plane = np.zeros((image.height, image.width), np.float32)
    plane[np.ix_(places, places)] = workload.weights / plane.size
    out = cupy.empty_like(inputs[0])
    for channel in out:
        channel.set(plane)
    there.fft(out, spectrum, CUFFT_FORWARD)
    response = spectrum[0].copy()

    def call(x: Any) -> None:
        there.fft(x, spectrum, CUFFT_FORWARD)
        cupy.multiply(spectrum, response, out=spectrum)
        back.fft(spectrum, out, CUFFT_INVERSE)

    def result() -> Any:
        height, width = (workload.output_shape[axis] for axis in image.axes)
        planes = out[:, :height, :width]
        return planes if image.planar else planes.transpose(1, 2, 0).squeeze()

    yield Contender("cuFFT", [partial(call, x) for x in inputs], result, "wrap")


def _pytorch(workload: Workload) -> Iterator[Contender]:
    if workload.kind != "pad":
        return
    import torch

    tensors = [torch.from_dlpack(x) for x in _inputs(workload.image)]
    calls = [partial(torch.nn.functional.pad, x, (workload.size,) * 4) for x in tensors]
    yield Contender("PyTorch", calls, calls[0], "constant")


PEERS: dict[str, Peer] = {"NPP": _npp, "CuPy": _cupy, "cuFFT": _cufft, "PyTorch": _pytorch}
