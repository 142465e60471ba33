"""Filters along any number of axes, as passes of the 2-D engine.

Axes count from the end here, so an array of fewer than two can gain leading ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung import _weights
from faltung._dispatch import apply
from faltung._libraries import type_of
from faltung._native import Kernel
from faltung._options import Array, Border, Options

Pass: TypeAlias = tuple[Kernel | _weights.ComplexKernel, Options]
Program: TypeAlias = Sequence[Sequence[Pass]]
"""A sum of terms, each of which takes the input through its passes."""

_MAX_TABLE = 1 << 20
"""Terms whose sum would have more weights than this are applied one by one."""


@dataclass(frozen=True)
class Line:
    """A correlation along one axis. Outside a constant border it reads `cval` in any pass."""

    axis: int
    border: Border
    size: int
    anchor: int
    taps: NDArray[np.float64] | None = None
    """None for a mean."""
    sums_to_one: bool = True

    @staticmethod
    def centred(axis: int, border: Border, taps: Any, *, sums_to_one: bool = False) -> "Line":
        return Line(axis, border, len(taps), len(taps) // 2, np.array(taps, float), sums_to_one)

    def weights(self) -> NDArray[np.float64]:
        return np.full(self.size, 1 / self.size) if self.taps is None else self.taps


def image_axes(axes: Sequence[int]) -> tuple[int, int]:
    """Two axes in ascending order, among them the given ones."""
    if len(axes) > 2:
        raise NotImplementedError(f"a dense kernel can span two axes, but this spans {len(axes)}")
    if len(axes) == 2:
        return min(axes), max(axes)
    first = min((*axes, -2))
    return first, first + 1


def _plane(lines: Sequence[Line], axes: tuple[int, int]) -> tuple[Line, Line, Options]:
    """The line down the image, the one across it, and their options."""
    given = {line.axis: line for line in lines}
    y, x = (given.get(axis) or Line(axis, "nearest", 1, 0) for axis in axes)
    return y, x, {"axes": axes, "anchor": (y.anchor, x.anchor), "border": (y.border, x.border)}


def _one_pass(lines: Sequence[Line]) -> Pass:
    y, x, options = _plane(lines, image_axes([line.axis for line in lines]))
    if y.taps is None and x.taps is None:
        return Kernel.box_mean((y.size, x.size)), options
    return _weights.separable(y.weights(), x.weights()), options


def _fuse(lines: Sequence[Line], has_cval: bool) -> bool:
    """Whether one pass will do. In it, the second line reads `cval` times the first's sum."""
    if len(lines) != 2:
        return len(lines) < 2
    return not has_cval or lines[0].sums_to_one or lines[1].border != "constant"


def product(lines: Sequence[Line], has_cval: bool) -> list[Pass]:
    """The passes that apply lines of different axes one after the other."""
    last = 2 if _fuse(lines[-2:], has_cval) else 1
    earlier = product(lines[:-last], has_cval) if len(lines) > last else []
    return [*earlier, _one_pass(lines[-last:])]


def _table(terms: Sequence[Sequence[Line]], has_cval: bool) -> Pass | None:
    """One pass for the sum of products of centred lines, if there is one."""
    lines = [line for term in terms for line in term]
    axes = {line.axis for line in lines}
    shapes = {(line.axis, line.border, line.size) for line in lines}
    if len(axes) > 2 or len(shapes) > len(axes) or not all(_fuse(t, has_cval) for t in terms):
        return None
    y, x, options = _plane(lines, image_axes(list(axes)))
    if y.size * x.size > _MAX_TABLE:
        return None
    table = np.zeros((y.size, x.size))
    for term in terms:
        column, row, _ = _plane(term, (y.axis, x.axis))
        part = table[y.anchor - column.anchor :, x.anchor - row.anchor :]
        part[: column.size, : row.size] += np.outer(column.weights(), row.weights())
    return _weights.dense(table, flip=False), options


def sum_of_products(terms: Sequence[Sequence[Line]], has_cval: bool) -> Program:
    """The lines are centred. No terms at all leave the input as it is."""
    if len(terms) < 2:
        return [product(terms[0] if terms else [], has_cval)]
    table = _table(terms[-2:], has_cval)
    last = [[table]] if table else [product(terms[-1], has_cval)]
    rest = terms[: -2 if table else -1]
    return [*sum_of_products(rest, has_cval), *last] if rest else last


def run(x: Array, program: Program, cval: complex, out: Array | None, dtype: Any) -> Array:
    """Filters `x` into `out`, or into a new array of `dtype` or its own type, rounding once."""
    if x.ndim < 2:
        result = run(x[None], program, cval, None if out is None else out[None], dtype)
        return result[0, ...] if out is None else out
    if len(program) == 1 and len(program[0]) == 1:
        kernel, options = program[0][0]
        return apply(x, kernel, {**options, "cval": cval, "out": out, "dtype": dtype})

    if out is None and dtype is None:
        dtype = type_of(x)
    names = type_of(x), type_of(x, dtype) if out is None else type_of(out)
    working = np.result_type(np.float32, *(name for name in names if name != "bfloat16"))
    if not names[0].startswith("complex"):
        working = np.finfo(working).dtype

    def through(passes: Sequence[Pass]) -> Array:
        values = x
        for step in passes:
            values = run(values, [[step]], cval, None, working)
        return values

    if len(program) == 1:
        return run(through(program[0][:-1]), [program[0][-1:]], cval, out, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        total = reduce(add, map(through, program))
    if out is None and names[1] == working.name:
        return total
    return run(total, [product([], has_cval=False)], 0, out, dtype)
