"""NumPy arrays of the types that the engine lacks.

A filter is linear, so such an array is split into parts that the engine has a type for, and the
filtered parts are added up and rounded once. Padding moves bits, so it splits the elements' bytes.
"""

import numbers
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from faltung._native import Kernel, filter_host, result_shape
from faltung._options import Options
from faltung._weights import COPY, ComplexKernel

ENGINE_TYPES = ("uint8", "int8", "uint16", "int16", "int32", "float32", "float64")

_Type = TypeVar("_Type")


def require_number(cval: Any) -> complex:
    """`cval` as a Python number."""
    if isinstance(cval, np.generic | np.ndarray) and cval.ndim == 0:
        cval = cval.item()
    if isinstance(cval, numbers.Integral) and abs(int(cval)) < 2**1023:
        return int(cval)
    if isinstance(cval, numbers.Integral):
        raise ValueError("cval is too large")
    if not isinstance(cval, numbers.Complex):
        raise TypeError(f"cval must be a number, not {cval!r}")
    return complex(cval) if cval.imag else float(cval.real)


def result_type(default: _Type, named: _Type | None, of_out: _Type | None) -> _Type:
    if named is not None and of_out is not None and named != of_out:
        raise ValueError(f"out holds {of_out}, but dtype is {named}")
    return next(dtype for dtype in (of_out, named, default) if dtype is not None)


def apply(x: NDArray[Any], kernel: Kernel | ComplexKernel, options: Options) -> NDArray[Any]:
    """Filters a plain `ndarray` of any type into `out`, which is one too, or into a new one."""
    cval = require_number(options.get("cval", 0))
    options = options | {"cval": cval}
    if isinstance(kernel, Kernel) and (result := filter_host(x, kernel, options)) is not None:
        return result

    terms: ComplexKernel = [(1, kernel)] if isinstance(kernel, Kernel) else kernel
    is_complex = x.dtype.kind == "c" or len(terms) > 1 or cval.imag != 0
    out, named = options.get("out"), options.get("dtype")
    _require_numeric(x.dtype)
    default = x.dtype if kernel is COPY else x.dtype.newbyteorder("=")
    dtype = result_type(
        np.result_type(default, np.complex64) if is_complex and x.dtype.kind != "c" else default,
        None if named is None else np.dtype(named),
        None if out is None else out.dtype,
    )
    _require_numeric(dtype)
    if is_complex and dtype.kind != "c":
        raise TypeError(f"the result is complex, and {dtype} would lose its imaginary part")
    if is_complex and options.get("nan") == "interpolate":
        raise TypeError('nan="interpolate" needs a real image, kernel and cval')

    options = options | {"out": None, "dtype": None}
    shape = result_shape(x.shape, terms[0][1], options | {"cval": 0})
    if out is None:
        out = np.empty_like(x, dtype, shape=shape)
    elif out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {shape}")
    elif not out.flags.writeable:
        raise ValueError("out is read-only")
    elif out.size and any(n > 1 and step == 0 for n, step in zip(shape, out.strides, strict=True)):
        raise ValueError("out overlaps itself: some of its elements share memory")

    if kernel is COPY and dtype == x.dtype:
        _pad_bits(x.copy() if np.may_share_memory(x, out) else x, cval, options, out)
    else:
        _store(_sum_of_parts(x, cval, terms, options, dtype), out)
    return out


def _require_numeric(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"an image must hold numbers of one of NumPy's own types, not {dtype}")


def _filter(x: NDArray[Any], kernel: Kernel, options: Options) -> NDArray[Any]:
    result = filter_host(x, kernel, options)
    assert result is not None, "the arguments have been converted"
    return result


def _sum_of_parts(
    x: NDArray[Any], cval: complex, terms: ComplexKernel, options: Options, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """The result, in a type that holds it at least as accurately as `dtype` does."""
    parts = list(_parts(x, cval))
    working: DTypeLike = np.float64
    if len(parts) * len(terms) == 1 and dtype.name in ENGINE_TYPES:
        working = dtype.name
    elif dtype.name == "float16" or (dtype.name == "complex64" and len(terms) == 1):
        working = np.float32 if x.dtype.kind in "fc" else np.float64

    sums: dict[bool, NDArray[Any]] = {}
    for factor, part, constant in parts:
        for unit, kernel in terms:
            filtered = _filter(part, kernel, options | {"cval": constant, "dtype": working})
            weight = factor * unit
            imaginary, scale = weight.imag != 0, weight.real + weight.imag
            with np.errstate(invalid="ignore", over="ignore"):
                if scale != 1:
                    filtered *= scale
                if imaginary in sums:
                    filtered += sums[imaginary]
            sums[imaginary] = filtered
    if True not in sums:
        return sums[False]
    # Multiplying by i would turn an infinity into a NaN.
    result = sums[False].astype(np.result_type(working, np.complex64))
    result.imag = sums[True]
    return result


def _parts(x: NDArray[Any], cval: complex) -> Iterator[tuple[complex, NDArray[Any], float]]:
    """Factors, arrays of the engine's types and their constants, that add up to `x` and `cval`."""
    if x.dtype.kind == "c" or cval.imag:
        for unit, half, constant in (1, x.real, cval.real), (1j, x.imag, cval.imag):
            for factor, part, its_constant in _parts(half, constant):
                yield unit * factor, part, its_constant
    elif x.dtype.name in ENGINE_TYPES:
        yield 1, np.require(x, x.dtype.name, "A"), cval.real
    elif x.dtype.name in ("bool", "float16"):
        yield 1, x.astype(np.uint8 if x.dtype.kind == "b" else np.float32), cval.real
    elif x.dtype.kind == "f":
        try:
            with np.errstate(over="raise", under="raise"):
                narrowed = x.astype(np.float64)
        except FloatingPointError:
            raise ValueError("x holds values outside the range of float64") from None
        yield 1, narrowed, cval.real
    else:
        # As int32 digits of base 2^31, not as floats, so that whole weights give exact sums.
        factor, constant = 1, cval.real
        while x.min(initial=0) <= -(2**31) or x.max(initial=0) >= 2**31:
            digit = np.fmod(x, x.dtype.type(2**31))
            yield factor, digit.astype(np.int32), constant
            x, factor = (x - digit) >> x.dtype.type(31), factor * 2**31
            # A missing border is missing from every digit.
            constant = constant if np.isnan(float(constant)) else 0
        yield factor, x.astype(np.int32), constant


def _store(values: NDArray[Any], out: NDArray[Any]) -> None:
    """Writes `values`, which it may change, by the engine's rule: to nearest, saturating."""
    if out.dtype.kind in "fc" or values.dtype.kind != "f":
        with np.errstate(over="ignore"):
            out[...] = values
        return
    is_bool = out.dtype.kind == "b"
    low, high = (0, 1) if is_bool else (np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    np.rint(values, out=values)
    # The largest 64-bit integers are no float64, so they cannot be clipped to.
    too_high = values >= float(high)
    values[too_high | np.isnan(values)] = 0
    out[...] = np.maximum(values, float(low), out=values)
    out[too_high] = high


def _pad_bits(x: NDArray[Any], cval: complex, options: Options, out: NDArray[Any]) -> None:
    constant = np.zeros(1, x.dtype)
    if x.dtype.kind in "iu" and isinstance(cval, int):
        constant[0] = min(max(cval, np.iinfo(x.dtype).min), np.iinfo(x.dtype).max)
    else:
        _store(np.array([cval + 0.0 if isinstance(cval, int) else cval]), constant)
    width = min(x.itemsize, 4) if x.flags.aligned and out.flags.aligned else 1
    lane = {1: np.uint8, 2: np.uint16, 4: np.int32}[width]
    source, target = x[..., None].view(lane), out[..., None].view(lane)
    for i, bits in enumerate(constant.view(lane).tolist()):
        _filter(source[..., i], COPY, options | {"cval": bits, "out": target[..., i]})
