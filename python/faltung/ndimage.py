"""The linear filters of `scipy.ndimage`, with its signatures, border names and exceptions.

Integer results are rounded once and saturate, and a NaN changes only the outputs that read it
through a non-zero tap. PyTorch, CuPy, JAX and Dask arrays come back as the same kind.

>>> import numpy as np
>>> from faltung import ndimage
>>> stack = np.zeros((9, 9, 9), np.uint16)
>>> stack[4, 4, 4] = 1000
>>> ndimage.gaussian_filter(stack, 1)[2:7, 4, 4]
array([ 9, 39, 63, 39,  9], dtype=uint16)
"""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from operator import index
from typing import Any, TypeAlias

import numpy as np

from faltung import _passes, _weights
from faltung._libraries import as_array, to_numpy
from faltung._native import Kernel, gaussian_taps
from faltung._ndimage_arguments import (
    Ints,
    Mode,
    Modes,
    Output,
    anchor_of,
    border_of,
    borders_of,
    check_cval,
    chosen_axes,
    deliver,
    one_axis,
    per_axis,
    spread,
)
from faltung._options import Array, Border, Options
from faltung._passes import Line, Program

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_laplace",
    "laplace",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]

_Gaussian: TypeAlias = tuple[int, Border, float, int, int]
"""Axis, border, σ, order and radius."""

_NO_BLUR = 1e-15


def correlate(
    input: Array,
    weights: Array,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """Correlates with weights that are longer than 1 on at most two axes.

    >>> correlate([[0, 0, 1, 0, 0]], [[1, 2]])
    array([[0, 0, 2, 1, 0]])
    """
    return _dense(as_array(input, "input"), weights, output, mode, cval, origin, axes, False)


def convolve(
    input: Array,
    weights: Array,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """Convolves with weights that are longer than 1 on at most two axes.

    >>> convolve([[0, 0, 1, 0, 0]], [[1, 2]])
    array([[0, 1, 2, 0, 0]])
    """
    return _dense(as_array(input, "input"), weights, output, mode, cval, origin, axes, True)


def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Correlates along one axis.

    >>> correlate1d([1, 4, 9, 16], [-1, 1], mode="nearest")
    array([0, 3, 5, 7])
    """
    return _along(as_array(input, "input"), weights, axis, output, mode, cval, origin, False)


def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Convolves along one axis.

    >>> convolve1d([1, 4, 9, 16], [1, -1], mode="nearest")
    array([3, 5, 7, 0])
    """
    return _along(as_array(input, "input"), weights, axis, output, mode, cval, origin, True)


def gaussian_filter(
    input: Array,
    sigma: float | Sequence[float],
    order: Ints = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Ints | None = None,
) -> Array:
    """Blurs along every axis whose σ is positive, and takes derivatives of the given orders.

    >>> gaussian_filter([[0, 0, 0, 1000, 0, 0, 0]], 1)
    array([[  5,  54, 242, 399, 242,  54,   5]])
    """
    x = as_array(input, "input")
    lines = _gaussians(chosen_axes(axes, x.ndim), sigma, order, mode, truncate, radius)
    return deliver(x, _blurs((lines,), bool(cval)), output, cval)


def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Blurs along one axis, and takes the derivative of the given order.

    >>> gaussian_filter1d(range(0, 110, 10), 1, order=1)
    array([ 4,  8, 10, 10, 10, 10, 10, 10, 10,  8,  4])
    """
    x = as_array(input, "input")
    line = _gaussian(one_axis(axis, x.ndim), sigma, order, mode, truncate, radius)
    return deliver(x, _blurs(((line,),), False), output, cval)


def gaussian_laplace(
    input: Array,
    sigma: float | Sequence[float],
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Ints | None = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Array:
    """Sums the second derivatives of a Gaussian blur. Each has one mode, on all axes.

    >>> gaussian_laplace([0, 0, 0, 0, 1000, 0, 0, 0, 0], 1)
    array([   2,   35,  162,    0, -399,    0,  162,   35,    2])
    """
    x = as_array(input, "input")
    chosen, every = chosen_axes(axes, x.ndim), chosen_axes(None, x.ndim)
    sigmas = spread(sigma, chosen, x.ndim)
    terms = tuple(
        _gaussians(every, sigmas, spread(2, [axis], x.ndim), its_mode, truncate, radius)
        for axis, its_mode in zip(chosen, per_axis(mode, len(chosen)), strict=True)
    )
    return deliver(x, _blurs(terms, bool(cval)), output, cval)


def uniform_filter(
    input: Array,
    size: Ints = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """Takes the mean over a window, at a cost that does not depend on its size.

    >>> uniform_filter([[0, 0, 9, 0, 0]])
    array([[0, 3, 3, 3, 0]])
    """
    x = as_array(input, "input")
    chosen = chosen_axes(axes, x.ndim)
    n = len(chosen)
    sides = zip(chosen, per_axis(mode, n), per_axis(size, n), per_axis(origin, n), strict=True)
    windows = [(axis, border_of(m), int(side), index(o)) for axis, m, side, o in sides if side > 1]
    return deliver(x, _means(*windows), output, cval)


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: Mode = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Takes the mean over a window along one axis.

    >>> uniform_filter1d([0, 0, 9, 0, 0], 3, origin=1)
    array([0, 0, 3, 3, 3])
    """
    x = as_array(input, "input")
    if size < 1:
        raise RuntimeError(f"the size must be at least 1, not {size}")
    window = one_axis(axis, x.ndim), border_of(mode), index(size), index(origin)
    return deliver(x, _means(window), output, cval)


def sobel(
    input: Array,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
) -> Array:
    """Correlates with `-1 0 1` along `axis` and with `1 2 1` along all others.

    >>> sobel([[0, 1, 4, 9]], mode="nearest")
    array([[ 4, 16, 32, 20]])
    """
    return _gradient(as_array(input, "input"), 2, axis, output, mode, cval)


def prewitt(
    input: Array,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
) -> Array:
    """Correlates with `-1 0 1` along `axis` and with `1 1 1` along all others.

    >>> prewitt([[0, 1, 4, 9]], mode="nearest")
    array([[ 3, 12, 24, 15]])
    """
    return _gradient(as_array(input, "input"), 1, axis, output, mode, cval)


def laplace(
    input: Array,
    output: Output = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Ints | None = None,
) -> Array:
    """Sums the correlations with `1 -2 1` along each axis.

    >>> laplace([[0, 1, 4, 9]], mode="mirror")
    array([[  2,   2,   2, -10]])
    """
    x = as_array(input, "input")
    chosen = chosen_axes(axes, x.ndim)
    return deliver(x, _curvatures(chosen, borders_of(mode, len(chosen))), output, cval)


def _dense(
    x: Array,
    weights: Array,
    output: Output,
    mode: Mode,
    cval: complex,
    origin: Ints,
    axes: Ints | None,
    flip: bool,
) -> Array:
    table, chosen = to_numpy(weights, "weights"), chosen_axes(axes, x.ndim)
    if table.ndim != len(chosen) or not table.size:
        raise RuntimeError(
            f"weights.ndim ({np.count_nonzero(table.shape)}) must match len(axes) ({len(chosen)})"
        )
    # As in SciPy, the order of `axes` matters only to `origin`, and only if they are not all.
    ordered = sorted(chosen)
    shifted = ordered if len(chosen) == x.ndim else chosen
    origins = dict(zip(shifted, per_axis(origin, len(chosen)), strict=True))
    sizes = dict(zip(ordered, table.shape, strict=True))
    anchors = {axis: anchor_of(sizes[axis], origins[axis]) for axis in ordered}
    down, across = _passes.image_axes([axis for axis in ordered if sizes[axis] > 1])
    table = table.reshape(sizes.get(down, 1), sizes.get(across, 1))
    anchor = anchors.get(down, 0), anchors.get(across, 0)
    options: Options = {"axes": (down, across), "anchor": anchor, "border": border_of(mode)}
    return _weighted(x, table, flip, options, output, cval)


def _along(
    x: Array,
    weights: Array,
    axis: int,
    output: Output,
    mode: Mode,
    cval: complex,
    origin: int,
    flip: bool,
) -> Array:
    taps = to_numpy(weights, "weights")
    if taps.ndim != 1 or not taps.size:
        check_cval(x, cval, np.iscomplexobj(taps))
        raise RuntimeError(f"weights must be 1-D and not empty, but have shape {taps.shape}")
    is_across, options = _line_options(
        one_axis(axis, x.ndim), border_of(mode), taps.size, index(origin)
    )
    return _weighted(x, taps[None] if is_across else taps[:, None], flip, options, output, cval)


@lru_cache
def _line_options(axis: int, border: Border, size: int, origin: int) -> tuple[bool, Options]:
    """Whether the axis runs across the engine's image, and the options of a line along it."""
    axes, anchor = _passes.image_axes([axis]), anchor_of(size, origin)
    anchors = (0, anchor) if axis == axes[1] else (anchor, 0)
    return axis == axes[1], {"axes": axes, "anchor": anchors, "border": border}


def _weighted(
    x: Array, table: Array, flip: bool, options: Options, output: Output, cval: complex
) -> Array:
    kernel = _weights.dense(table, flip)
    return deliver(x, (((kernel, options),),), output, cval, type(kernel) is not Kernel)


def _gaussians(
    axes: Sequence[int], sigma: Any, order: Any, mode: Modes, truncate: float, radius: Any
) -> tuple[_Gaussian, ...]:
    n = len(axes)
    lines = zip(axes, *[per_axis(value, n) for value in (sigma, order, mode, radius)], strict=True)
    return tuple([_gaussian(a, s, o, m, truncate, r) for a, s, o, m, r in lines if s > _NO_BLUR])


def _gaussian(
    axis: int, sigma: float, order: int, mode: Mode, truncate: float, radius: int | None
) -> _Gaussian:
    if radius is None:
        radius = int(truncate * float(sigma) + 0.5)
    if not isinstance(radius, int | Integral) or radius < 0:
        raise ValueError(f"the radius must be a non-negative integer, not {radius!r}")
    return axis, border_of(mode), abs(float(sigma)), index(order), index(radius)


@lru_cache(16)
def _blurs(terms: tuple[tuple[_Gaussian, ...], ...], has_cval: bool) -> Program:
    def line(axis: int, border: Border, sigma: float, order: int, radius: int) -> Line:
        taps = gaussian_taps(sigma, order, radius)
        return Line.centred(axis, border, taps, sums_to_one=order == 0)

    return _passes.sum_of_products([[line(*each) for each in term] for term in terms], has_cval)


@lru_cache
def _means(*windows: tuple[int, Border, int, int]) -> Program:
    lines = [Line(axis, border, n, anchor_of(n, origin)) for axis, border, n, origin in windows]
    return [_passes.product(lines, has_cval=True)]


def _gradient(
    x: Array, centre: int, axis: int, output: Output, mode: Modes, cval: complex
) -> Array:
    program = _slope(one_axis(axis, x.ndim), borders_of(mode, x.ndim), centre, bool(cval))
    return deliver(x, program, output, cval)


@lru_cache
def _slope(axis: int, borders: tuple[Border, ...], centre: int, has_cval: bool) -> Program:
    others = [other for other in range(-len(borders), 0) if other != axis]
    smooth = [Line.centred(other, borders[other], [1, centre, 1]) for other in others]
    return [_passes.product([Line.centred(axis, borders[axis], [-1, 0, 1]), *smooth], has_cval)]


@lru_cache
def _curvatures(axes: tuple[int, ...], borders: tuple[Border, ...]) -> Program:
    terms = [[Line.centred(*where, [1, -2, 1])] for where in zip(axes, borders, strict=True)]
    return _passes.sum_of_products(terms, has_cval=True)
