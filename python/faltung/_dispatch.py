"""Sends each kind of array down the path that serves it."""

import numpy as np

from faltung import _convert, _cuda, _dask
from faltung._libraries import Library, is_lazy, library_of, to_numpy
from faltung._native import Kernel, filter_host
from faltung._options import Array, Options
from faltung._weights import COPY, ComplexKernel

_HALVES = ("float16", "bfloat16")


def apply(x: Array, kernel: Kernel | ComplexKernel, options: Options) -> Array:
    """Filters any array, and returns `out` or a new array of the same kind as `x`."""
    if type(kernel) is Kernel and (result := filter_host(x, kernel, options)) is not None:
        return result
    if is_lazy(x):
        return _dask.apply(apply, x, kernel, options)
    library = library_of(x)
    if library is None:
        return _through_numpy(x, kernel, options)

    library.check(x, "x")
    out, named = options.get("out"), options.get("dtype")
    named = None if named is None else library.type_name(named)
    of_out = None
    if out is not None and library_of(out) is library:
        library.check(out, "out", writable=True)
        of_out = library.type_of(out)
    source = library.type_of(x)
    target = _convert.result_type(source, named, of_out)

    on_gpu = library.on_gpu(x)
    lacking = _HALVES if on_gpu else ("bfloat16",)
    if (source in lacking or target in lacking) and (out is None or of_out is not None):
        return _with_halves(library, x, kernel, options, source, target)
    if on_gpu:
        return _cuda.apply(library, x, kernel, options, target)
    result = _through_numpy(x, kernel, options | {"dtype": named})
    return library.from_numpy(result, like=x) if out is None else out


def _through_numpy(x: Array, kernel: Kernel | ComplexKernel, options: Options) -> Array:
    out = options.get("out")
    view = None if out is None else to_numpy(out, "out", writable=True)
    result = _convert.apply(to_numpy(x, "x"), kernel, options | {"out": view})
    return result if out is None else out


def _with_halves(
    library: Library,
    x: Array,
    kernel: Kernel | ComplexKernel,
    options: Options,
    source: str,
    target: str,
) -> Array:
    """Has the array's own library convert from and to a 16-bit float."""
    out, fresh = options.get("out"), options | {"out": None, "dtype": None}
    cval = _convert.require_number(options.get("cval", 0))
    if kernel is COPY and source == target and not cval.imag:
        bits = apply(library.reinterpreted(x, "int16"), COPY, fresh | {"cval": _bits(cval, source)})
        result = library.reinterpreted(bits, target)
    else:
        widened = library.converted(x, "float32") if source in _HALVES else x
        if target not in _HALVES:
            return apply(widened, kernel, options | {"dtype": target})
        result = library.converted(apply(widened, kernel, fresh | {"dtype": "float32"}), target)
    if out is None:
        return result
    if out.shape != result.shape or out.device != result.device:
        wanted = f"{tuple(result.shape)} on {result.device}"
        raise ValueError(f"out has shape {tuple(out.shape)} on {out.device}, not {wanted}")
    out[...] = result
    return out


def _bits(value: complex, half: str) -> int:
    """`value` as a 16-bit float, read as an int16."""
    with np.errstate(over="ignore"):
        if half == "float16":
            return int(np.float16(float(value.real)).view(np.int16))
        bits = int(np.float32(float(value.real)).view(np.int32))
    # A bfloat16 is the upper half of a float32. This rounds to nearest, with ties to even.
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
