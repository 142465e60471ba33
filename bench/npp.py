"""NVIDIA's NPP filters through ctypes, on CuPy arrays and the default stream.

The signatures are those of nppi_filtering_functions.h. Every function replicates the border.
"""

import ctypes
import importlib.util
import os
from collections.abc import Callable, Iterator
from ctypes import Structure, c_int, c_size_t, c_uint, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from bench.contender import Call, Contender, in_turn
from bench.kernels import Weights
from bench.resident import is_resident_filter, resident, sharpen
from bench.workloads import Workload

_BORDER_REPLICATE = 2
# It takes one plane a call.
_MOST_PLANES = 32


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
    """One call for each plane. Arrays among the arguments in the `middle` are passed by address."""
    mixed = "" if x.dtype == cupy.float32 or "Box" in name or "Gauss" in name else "32f"
    depth = f"{8 * x.itemsize}{x.dtype.kind.replace('i', 's')}"
    symbol = f"nppiFilter{name}{mixed}_{depth}_C{x.shape[3]}R_Ctx"
    function, size = getattr(_library(), symbol), _Pair(x.shape[2], x.shape[1])

    def on_plane(x: Any, out: Any) -> Call:
        values = [x, x.strides[0], size, _Pair(0, 0), out, out.strides[0], size, *middle]
        values += [_BORDER_REPLICATE, *([] if scratch is None else [scratch]), _context()]
        arguments = [c_void_p(v.data.ptr) if isinstance(v, cupy.ndarray) else v for v in values]

        # The default argument keeps the arrays alive.
        def call(_: object = values) -> None:
            if (status := function(*arguments)) < 0:
                raise RuntimeError(f"{symbol} returned {status}")

        return call

    return in_turn(list(map(on_plane, x, out)))


def _ways(workload: Workload) -> Iterator[tuple[str, Callable[[Any, Any], Call]]]:
    """NPP convolves, so weights and anchors are mirrored."""
    image, kernel, (rows, columns) = workload.image, workload.kernel, workload.span
    above, left = workload.before
    mask, anchor = _Pair(columns, rows), _Pair(columns - 1 - left, rows - 1 - above)

    def mirrored(weights: Weights) -> Any:
        return cupy.asarray(np.flip(weights).astype("float32", order="C"))

    def two_passes(column: Weights, row: Weights, x: Any, out: Any) -> Call:
        between = cupy.empty_like(out)
        first = _bind("RowBorder", x, between, mirrored(row), columns, anchor.x)
        return in_turn(
            [first, _bind("ColumnBorder", between, out, mirrored(column), rows, anchor.y)]
        )

    def sharpened(x: Any, out: Any) -> Call:
        blur = two_passes(kernel.bell, kernel.bell, x, out)
        return in_turn([blur, sharpen(x, out)])

    is_undilated = workload.dilation == 1
    if kernel.kind == "box" and is_undilated:
        window = mask, _Pair(left, above)
        if rows * columns <= 31 * 31:
            yield "NPP box", lambda x, out: _bind("BoxBorder", x, out, *window)
        needed = c_int()
        _library().nppiFilterBoxBorderAdvancedGetDeviceBufferSize(
            _Pair(image.width, image.height), image.channels, ctypes.byref(needed)
        )
        advanced = partial(_bind, "BoxBorderAdvanced", scratch=cupy.empty(needed.value, cupy.uint8))
        yield "NPP advanced", lambda x, out: advanced(x, out, *window)
    if kernel.kind == "gaussian" and is_undilated:
        bell = rows, mirrored(kernel.bell)
        yield "NPP Gauss", lambda x, out: _bind("GaussAdvancedBorder", x, out, *bell)
    if kernel.kind == "unsharp" and is_undilated:
        yield "NPP separable", sharpened
    if len(workload.terms) == 1:
        yield "NPP separable", partial(two_passes, *workload.terms[0])
    if rows * columns <= (7 * 7 if len(workload.terms) == 1 else 21 * 21):
        weights = mirrored(workload.weights)
        yield "NPP", lambda x, out: _bind("Border", x, out, weights, mask, anchor)


def contenders(workload: Workload) -> Iterator[Contender]:
    plain = workload.plain()
    image = plain.image
    keeps_type = plain.output_type == image.dtype and image.type not in ("i32", "f64")
    if not (is_resident_filter(plain) and keeps_type and image.planes <= _MOST_PLANES):
        return
    inputs, outputs = resident(plain)
    pairs = [list(map(image.in_four_axes, pair)) for pair in zip(inputs, outputs, strict=True)]
    for name, way in _ways(plain):
        try:
            calls = [way(*pair) for pair in pairs]
        except AttributeError:
            # It has no such function for this type and number of channels.
            continue
        outputs[0].fill(0)
        yield Contender(name, calls, lambda: outputs[0], "nearest", plain)
