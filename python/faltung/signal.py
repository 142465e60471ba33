"""The convolutions of `scipy.signal`, with its signatures, result types and exceptions.

The names say nothing of the method: the engine picks the fastest. Integer results saturate, and a
NaN changes only the outputs that read it through a non-zero tap. PyTorch, CuPy, JAX and Dask arrays
come back as the same kind.
"""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from faltung import _passes, _weights
from faltung._libraries import as_array, concatenate, to_numpy, type_of
from faltung._options import Array, Border, Options

__all__ = ["convolve2d", "correlate2d", "fftconvolve", "oaconvolve"]

Mode: TypeAlias = Literal["full", "valid", "same"]
Boundary: TypeAlias = Literal["fill", "pad", "wrap", "circular", "symm", "symmetric"]

_BORDERS: dict[str, Border] = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}
_FOLD = 1024
"""The length of the rows that a long line is cut into, since the engine works on 2-D tiles."""


def convolve2d(
    in1: Array, in2: Array, mode: Mode = "full", boundary: Boundary = "fill", fillvalue: complex = 0
) -> Array:
    """Convolves two 2-D arrays. In mode "valid", either may be the larger.

    >>> convolve2d([[1, 2, 3]], [[1, 10]])
    array([[ 1, 12, 23, 30]])
    """
    return _planar(in1, in2, mode, boundary, fillvalue, flip=True)


def correlate2d(
    in1: Array, in2: Array, mode: Mode = "full", boundary: Boundary = "fill", fillvalue: complex = 0
) -> Array:
    """Correlates two 2-D arrays. In mode "valid", either may be the larger.

    >>> correlate2d([[1, 2, 3]], [[1, 10]], "same", "wrap")
    array([[21, 32, 13]])
    """
    return _planar(in1, in2, mode, boundary, fillvalue, flip=False)


def fftconvolve(
    in1: Array, in2: Array, mode: Mode = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """Convolves along `axes`, on at most two of which both arrays are longer than 1.

    The other axes broadcast, so each image of a stack can have its own kernel.

    >>> fftconvolve([[1, 2, 3], [1, 2, 3]], [[1, 10], [1, 1]], axes=1)
    array([[ 1., 12., 23., 30.],
           [ 1.,  3.,  5.,  3.]])
    """
    a, b = as_array(in1, "in1"), as_array(in2, "in2")
    if a.ndim != b.ndim:
        raise ValueError(f"in1 and in2 should have the same dimensionality: {a.ndim}, {b.ndim}")
    if a.ndim == 0:
        return a * b
    if 0 in a.shape or 0 in b.shape:
        return (a if 0 in a.shape else b).reshape(0) * 1.0
    spanned = [axis for axis in _axes(axes, a.ndim) if a.shape[axis] > 1 and b.shape[axis] > 1]
    others = [axis for axis in range(-a.ndim, 0) if axis not in spanned]
    if any(a.shape[i] != b.shape[i] and min(a.shape[i], b.shape[i]) > 1 for i in others):
        shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
        raise ValueError(f"incompatible shapes for in1 and in2: {shapes}")
    _require_mode(mode)

    if not spanned and isinstance(a, np.ndarray) == isinstance(b, np.ndarray):
        result = a * b
    else:
        dtype = np.result_type(_inexact(_dtype(a)), _inexact(_dtype(b)))
        is_forced = mode == "valid" and spanned
        swaps = _second_is_larger(a, b, spanned) if is_forced else _is_better_image(b, a)
        x, kernel = (b, a) if swaps else (a, b)
        computed: Mode = "full" if swaps and mode == "same" else mode
        result = _broadcast(x, to_numpy(kernel, "the kernel"), spanned, computed, dtype)
    return _centre(result, a.shape) if mode == "same" else result


def oaconvolve(
    in1: Array, in2: Array, mode: Mode = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """The same as `fftconvolve`, whose transforms work on tiles anyway.

    >>> oaconvolve([1, 2, 3], [1, 10], "valid")
    array([12., 23.])
    """
    return fftconvolve(in1, in2, mode, axes)


def _planar(
    in1: Array, in2: Array, mode: Mode, boundary: Boundary, fillvalue: complex, *, flip: bool
) -> Array:
    a, b = as_array(in1, "in1"), as_array(in2, "in2")
    if not a.ndim == b.ndim == 2:
        raise ValueError(f"in1 and in2 must both be 2-D, not {a.ndim}-D and {b.ndim}-D")
    _require_mode(mode)
    if boundary not in _BORDERS:
        raise ValueError(f"the boundary must be one of {', '.join(_BORDERS)}, not {boundary!r}")
    dtype, border = np.promote_types(_dtype(a), _dtype(b)), _BORDERS[boundary]
    cval = _fill(fillvalue, dtype) if border == "constant" else 0
    swaps = mode == "valid" and _second_is_larger(a, b, (0, 1))
    x, kernel = (b, a) if swaps else (a, b)
    table = to_numpy(kernel, "the kernel")
    result = _filter(x, table, flip, mode, {"border": border}, cval, dtype)
    if flip or not swaps:
        return result
    # A tensor has no negative strides.
    return result.flip((0, 1)) if hasattr(result, "flip") else result[::-1, ::-1]


def _filter(
    x: Array,
    table: NDArray[Any],
    flip: bool,
    mode: Mode,
    options: Options,
    cval: complex,
    dtype: np.dtype[Any],
) -> Array:
    kernel = _weights.dense(table, flip)
    options["mode"] = mode
    if mode == "same":
        options["anchor"] = (table.shape[0] - 1) // 2, (table.shape[1] - 1) // 2
    return _passes.run(x, (((kernel, options),),), cval, None, dtype)


def _broadcast(
    x: Array, kernels: NDArray[Any], spanned: list[int], mode: Mode, dtype: np.dtype[Any]
) -> Array:
    """Convolves along the spanned axes, with one kernel after the other along the rest."""
    for axis, count in enumerate(kernels.shape, -kernels.ndim):
        if count > 1 and axis not in spanned:
            cuts: list[Any] = [
                (..., slice(i, i + 1), *[slice(None)] * (-1 - axis)) for i in range(count)
            ]
            pairs = [(x[cut] if x.shape[axis] > 1 else x, kernels[cut]) for cut in cuts]
            return concatenate([_broadcast(*pair, spanned, mode, dtype) for pair in pairs], axis)
    if len(spanned) == 1 and isinstance(x, np.ndarray) and _is_long(x, spanned[0], kernels.size):
        lines = _folded(np.moveaxis(x, spanned[0], -1), kernels.ravel(), mode, dtype)
        return np.moveaxis(lines, -1, spanned[0])
    axes = _passes.image_axes(spanned)
    table = kernels.reshape([kernels.shape[axis] if axis in spanned else 1 for axis in axes])
    return _filter(x, table, True, mode, {"axes": axes, "border": "constant"}, 0, dtype)


def _is_long(x: NDArray[Any], axis: int, taps: int) -> bool:
    """Whether folding pays: the kernel fits no tile, or the line has no neighbours to fill one."""
    return taps > 2 * _FOLD or (taps > 32 and x.shape[axis] == x.size > 32 * _FOLD)


def _folded(x: NDArray[Any], taps: NDArray[Any], mode: Mode, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convolves along the last axis, with the line and its kernel cut into the rows of images.

    Each row of the image also holds the next, so that a window never has to leave its rows.
    """
    *batch, length = x.shape
    full, kernel_rows = length + taps.size - 1, -(-taps.size // _FOLD)
    table = np.pad(taps, (0, kernel_rows * _FOLD - taps.size)).reshape(kernel_rows, _FOLD)
    padding = [(0, 0)] * len(batch) + [(_FOLD - 1, -length % _FOLD + _FOLD)]
    image = sliding_window_view(np.pad(x, padding), 2 * _FOLD - 1, -1)[..., ::_FOLD, :]
    options: Options = {"axes": (-2, -1), "mode": ((kernel_rows - 1,) * 2, (0, 0))}
    rows = _passes.run(image, [[(_weights.dense(table, flip=True), options)]], 0, None, dtype)
    kept = {"full": full, "same": length, "valid": length - taps.size + 1}[mode]
    lines: NDArray[Any] = _centre(rows.reshape(*batch, -1)[..., :full], (*batch, kept))
    return lines


def _centre(x: Array, shape: Sequence[int]) -> Array:
    if x.shape == shape:
        return x
    starts = [(have - want) // 2 for have, want in zip(x.shape, shape, strict=True)]
    cut = tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))
    # A copy, since a view would keep the rest in memory.
    return concatenate([x[cut]], 0)


def _is_better_image(x: Array, other: Array) -> bool:
    """The engine's kernel is finite, lies in host memory, and is best the smaller operand."""
    if not (isinstance(x, np.ndarray) and isinstance(other, np.ndarray)):
        if isinstance(x, np.ndarray) or isinstance(other, np.ndarray):
            return isinstance(other, np.ndarray)
        return prod(x.shape) > prod(other.shape)
    is_larger = x.size > other.size
    return is_larger == bool(np.isfinite(other if is_larger else x).all())


def _second_is_larger(a: Array, b: Array, axes: Sequence[int]) -> bool:
    if all(a.shape[axis] >= b.shape[axis] for axis in axes):
        return False
    if all(a.shape[axis] <= b.shape[axis] for axis in axes):
        return True
    raise ValueError(
        "For 'valid' mode, one must be at least as large as the other in every dimension, "
        f"unlike {tuple(a.shape)} and {tuple(b.shape)}"
    )


def _require_mode(mode: Mode) -> None:
    if mode not in ("full", "valid", "same"):
        raise ValueError(f"acceptable mode flags are 'valid', 'same', or 'full', not {mode!r}")


def _axes(axes: Any, ndim: int) -> Sequence[int]:
    """Counted from the end."""
    if axes is None:
        return range(-ndim, 0)
    try:
        given = [index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    except TypeError:
        raise ValueError(f"axes must be a scalar or iterable of integers, not {axes}") from None
    if not given:
        raise ValueError("when provided, axes cannot be empty")
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"axes exceeds dimensionality of input: {axes} in {ndim}-D")
    chosen = [axis % ndim - ndim for axis in given]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"all axes must be unique, unlike {axes}")
    return chosen


def _dtype(x: Array) -> np.dtype[Any]:
    name = type_of(x)
    return np.dtype("float32" if name == "bfloat16" else name)


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which SciPy transforms this one."""
    return np.promote_types(dtype, np.float32 if dtype.kind in "fc" else np.float64)


def _fill(fillvalue: Any, dtype: np.dtype[Any]) -> complex:
    """As a value of the result's type."""
    if type(fillvalue) is int and fillvalue == 0:
        return 0
    value = to_numpy(fillvalue, "fillvalue")
    if value.size != 1:
        raise ValueError("`fillvalue` must be scalar or an array with one element")
    try:
        number: complex = np.array(value.item(), dtype).item()
    except (TypeError, ValueError, OverflowError) as error:
        message = f"could not cast `fillvalue` directly to the output type, {dtype}"
        raise ValueError(message) from error
    return number
