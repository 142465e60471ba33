"""NVIDIA's NPP filters through ctypes, on CuPy arrays and the default stream.

The signatures are those of nppi_filtering_functions.h. Every function replicates the border.
"""

import ctypes
import importlib.util
import os
from collections.abc import Iterator
from ctypes import Structure, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import cupy

from bench.contender import Call
from bench.workloads import Workload

_BORDER_REPLICATE = 2


class _Pair(Structure):
    """NppiSize and NppiPoint."""

    _fields_ = (("x", c_int), ("y", c_int))


class _StreamContext(Structure):
    _fields_ = (
        ("hStream", c_void_p),
        ("nCudaDeviceId", c_int),
        ("nMultiProcessorCount", c_int),
        ("nMaxThreadsPerMultiProcessor", c_int),
        ("nMaxThreadsPerBlock", c_int),
        ("nSharedMemPerBlock", c_size_t),
        ("nCudaDevAttrComputeCapabilityMajor", c_int),
        ("nCudaDevAttrComputeCapabilityMinor", c_int),
        ("nStreamFlags", c_uint),
        ("nReserved0", c_int),
    )


@cache
def _library() -> ctypes.CDLL:
    """From the nvidia-npp package or the CUDA toolkit."""
    package = importlib.util.find_spec("nvidia")
    roots = [*((package and package.submodule_search_locations) or [])]
    folders = [folder for root in roots for folder in Path(root).glob("*/lib")]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"))
    for folder in folders:
        for filters in folder.glob("libnppif.so*"):
            ctypes.CDLL(str(next(folder.glob("libnppc.so*"))), ctypes.RTLD_GLOBAL)
            return ctypes.CDLL(str(filters))
    return ctypes.CDLL("libnppif.so")


@cache
def _context() -> _StreamContext:
    device = cupy.cuda.runtime.getDeviceProperties(0)
    names = ("multiProcessorCount", "maxThreadsPerMultiProcessor", "maxThreadsPerBlock")
    names_of_rest = ("sharedMemPerBlock", "major", "minor")
    return _StreamContext(None, 0, *(device[name] for name in names + names_of_rest), 0, 0)


def _bind(name: str, x: Any, out: Any, *middle: Any, scratch: Any = None) -> Call:
    """Arrays among the arguments in the `middle` are passed by address."""
    is_float = x.dtype == cupy.float32
    mixed = "" if is_float or "Box" in name or "Gauss" in name else "32f"
    symbol = f"nppiFilter{name}{mixed}_{'32f' if is_float else '8u'}_C{x[0, 0].size}R_Ctx"
    function, size = getattr(_library(), symbol), _Pair(x.shape[1], x.shape[0])
    values = [x, x.strides[0], size, _Pair(0, 0), out, out.strides[0], size, *middle]
    values += [_BORDER_REPLICATE, *([] if scratch is None else [scratch]), _context()]
    arguments = [c_void_p(v.data.ptr) if isinstance(v, cupy.ndarray) else v for v in values]

    # The default argument keeps the arrays alive.
    def call(_: object = values) -> None:
        if (status := function(*arguments)) < 0:
            raise RuntimeError(f"{symbol} returned {status}")

    return call


def _in_turn(first: Call, second: Call) -> Call:
    return lambda: (first(), second())


def variants(
    workload: Workload, buffers: list[tuple[Any, Any]]
) -> Iterator[tuple[str, list[Call]]]:
    """The names and calls of NPP's ways to compute the workload."""
    taps, centre = workload.taps, workload.taps // 2
    mask, anchor = _Pair(taps, taps), _Pair(centre, centre)
    if workload.kind == "dense":
        # NPP convolves.
        weights = cupy.asarray(workload.weights[::-1, ::-1].astype("float32", order="C"))
        yield "NPP", [_bind("Border", *pair, weights, mask, anchor) for pair in buffers]
    elif workload.kind == "gaussian":
        factor = cupy.asarray(workload.factor.astype("float32"))
        between, line = cupy.empty_like(buffers[0][0]), (factor, taps, centre)
        rows = [_bind("RowBorder", x, between, *line) for x, _ in buffers]
        columns = [_bind("ColumnBorder", between, out, *line) for _, out in buffers]
        yield "NPP", list(map(_in_turn, rows, columns))
        yield "NPP Gauss", [_bind("GaussAdvancedBorder", *pair, taps, factor) for pair in buffers]
    else:
        if taps <= 31:
            yield "NPP", [_bind("BoxBorder", *pair, mask, anchor) for pair in buffers]
        image, needed = workload.image, c_int()
        _library().nppiFilterBoxBorderAdvancedGetDeviceBufferSize(
            _Pair(image.width, image.height), image.channels, ctypes.byref(needed)
        )
        scratch = cupy.empty(needed.value, cupy.uint8)
        advanced = [_bind("BoxBorderAdvanced", *p, mask, anchor, scratch=scratch) for p in buffers]
        yield "NPP advanced", advanced
