"""The GPU's clock, floor and peers. CuPy holds the arrays."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import cupy

from bench import cpu, cuda_peers, cufft, npp
from bench.contender import Call, Contender, Peer
from bench.measure import wall_seconds
from bench.resident import BUFFERS, resident
from bench.workloads import Workload

_CALLS_PER_SAMPLE = 24
_SAMPLE_SECONDS = 2e-3
_BALLAST_SECONDS = 6e-4


def describe() -> str:
    return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def synchronize() -> None:
    cupy.cuda.Device().synchronize()


def buffers(workload: Workload) -> tuple[list[Any], list[Any]]:
    return cpu.buffers(workload) if workload.from_host else resident(workload)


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
    if workload.from_host:
        import cupyx

        # Uploading and downloading can overlap, so the floor is one of them.
        pinned = cupyx.zeros_like_pinned(workload.image.pixels())
        return [Contender("copy", [partial(cupy.asarray(pinned).get, out=pinned)])]

    def copy(x: Any, out: Any) -> None:
        out.data.copy_from_device_async(x.data, x.nbytes)

    pairs = [[cupy.ones(workload.copied_bytes, cupy.uint8) for _ in "xy"] for _ in range(BUFFERS)]
    return [Contender("copy", [partial(copy, *pair) for pair in pairs])]


PEERS: dict[str, Peer] = {
    "NPP": npp.contenders,
    "CuPy": cuda_peers.cupy_ndimage,
    "cuFFT": cufft.contenders,
    "PyTorch": cuda_peers.pytorch,
}
