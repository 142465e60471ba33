"""The filters that are known by name, beyond the two blurs."""

import sys
from typing import Literal, Unpack

import numpy as np

from faltung._dispatch import apply
from faltung._libraries import as_array, is_lazy, library_of, type_of
from faltung._native import Kernel, filter_made
from faltung._options import Array, Options, shows_options
from faltung._weights import COPY


@shows_options
def unsharp(
    x: Array, sigma: float | tuple[float, float], amount: float = 1, **options: Unpack[Options]
) -> Array:
    """Sharpens: `x + amount · (x − gaussian(x, sigma))`, rounded once.

    The options are those of `correlate`.

    >>> unsharp([[100, 100, 200, 200]], 0.5)
    array([[100,  89, 211, 200]])
    """
    return filter_made(x, Kernel.unsharp, (sigma, amount), options, apply)


@shows_options
def disk(x: Array, radius: float, **options: Unpack[Options]) -> Array:
    """Takes the mean over the pixels whose centres are at most `radius` away.

    The options are those of `correlate`.

    >>> disk([[0, 0, 5, 0, 0]], 1)
    array([[0, 1, 3, 1, 0]])
    """
    return filter_made(x, Kernel.disk, (radius,), options, apply)


@shows_options
def sobel(
    x: Array, direction: Literal["x", "y"] | None = None, **options: Unpack[Options]
) -> Array:
    """The slope across ("x") or down ("y") the image or, by default, the length of both together.

    A slope of 1 gives 8. Integers give float32. The options are those of `correlate`.

    >>> sobel([[3, 2, 1]], "x")
    array([[-4., -8., -4.]], dtype=float32)
    >>> sobel([[3, 2, 1]])
    array([[4., 8., 4.]], dtype=float32)
    """
    if direction is not None:
        return filter_made(x, Kernel.sobel, (direction,), _for_derivative(x, options), apply)
    source = _type_of(x)
    if source.startswith("complex"):
        raise TypeError('the slope of a complex image needs a direction, "x" or "y"')
    is_narrow = source in ("bool", "uint8", "int8", "uint16", "int16", "float16", "float32")
    wide = "float32" if is_narrow else "float64"
    working = options | {"out": None, "dtype": wide}
    down, across = (apply(x, Kernel.sobel(along), working) for along in "yx")
    store = Options(axes=options.get("axes"), out=options.get("out"), dtype=options.get("dtype"))
    if store["out"] is None and store["dtype"] is None:
        store["dtype"] = source if "float" in source else "float32"
    length = _hypot(down, across)
    is_done = store["out"] is None and isinstance(named := store["dtype"], str) and named == wide
    return length if is_done else apply(length, COPY, store)


def _hypot(a: Array, b: Array) -> Array:
    """May overwrite `a`."""
    if type(a) is np.ndarray:
        # NumPy has vector code for this, but not for its `hypot`.
        pairs = np.empty_like(a, np.result_type(a, np.complex64))
        pairs.real, pairs.imag = a, b
        return np.abs(pairs, out=a)
    if hasattr(a, "__array_namespace__"):
        return a.__array_namespace__().hypot(a, b)
    module = "dask.array" if is_lazy(a) else type(a).__module__.partition(".")[0]
    return sys.modules[module].hypot(a, b)


@shows_options
def laplace(x: Array, **options: Unpack[Options]) -> Array:
    """The sum of the four neighbours, less four times the pixel.

    Integers give float32. The options are those of `correlate`.

    >>> laplace([[0, 1, 0]])
    array([[ 1., -2.,  1.]], dtype=float32)
    """
    return filter_made(x, Kernel.laplace, (), _for_derivative(x, options), apply)


@shows_options
def laplacian_of_gaussian(
    x: Array, sigma: float | tuple[float, float], **options: Unpack[Options]
) -> Array:
    """The Laplacian of a Gaussian blur: negative on a bright blob, and zero on a flat area.

    Integers give float32. The options are those of `correlate`.

    >>> laplacian_of_gaussian([[0, 0, 100, 0, 0]], 1).round()
    array([[ 20.,   0., -40.,   0.,  20.]], dtype=float32)
    """
    make = Kernel.laplacian_of_gaussian
    return filter_made(x, make, (sigma,), _for_derivative(x, options), apply)


def _type_of(x: Array) -> str:
    return type_of(x if library_of(x) else as_array(x, "x"))


def _for_derivative(x: Array, options: Options) -> Options:
    """Asks for float32 where the image is of integers and nothing else says the result's type."""
    is_open = options.get("out") is None and options.get("dtype") is None
    if is_open and _type_of(x).startswith(("bool", "int", "uint")):
        return options | {"dtype": "float32"}
    return options
