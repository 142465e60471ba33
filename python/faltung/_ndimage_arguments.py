"""What the arguments of `scipy.ndimage` mean, and which exception each mistake raises."""

import warnings
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, Literal, TypeAlias

import numpy as np

from faltung import _passes
from faltung._libraries import type_of
from faltung._options import Array, Border
from faltung._passes import Program

Mode: TypeAlias = Literal[
    "reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"
]
Modes: TypeAlias = Mode | Sequence[Mode]
Ints: TypeAlias = int | Sequence[int]
Output: TypeAlias = Any
"""An array for the result, or its type."""

_BORDERS: dict[str, Border] = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect101",
    "nearest": "nearest",
    "constant": "constant",
    "grid-constant": "constant",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def deliver(
    x: Array, program: Program, output: Output, cval: complex, complex_weights: bool = False
) -> Array:
    """Runs a program, with the result where and as `output` says."""
    if type(cval) is not float:
        check_cval(x, cval, complex_weights)
    if output is None:
        return _passes.run(x, program, cval, None, None)
    is_type = isinstance(output, type | np.dtype | str) or not hasattr(output, "shape")
    if not is_type and output.shape != x.shape:
        raise RuntimeError(f"output has shape {tuple(output.shape)}, not {tuple(x.shape)}")
    if complex_weights or _is_complex(x):
        name = type_of(x, output) if is_type else type_of(output)
        if not name.startswith("complex"):
            if isinstance(output, str) or not is_type:
                raise RuntimeError(f"output must have complex dtype, not {name}")
            warnings.warn("promoting specified output dtype to complex", stacklevel=3)
            output = np.promote_types(name, np.complex64)
    if isinstance(output, str) and output != "bfloat16" and np.dtype(output).kind not in "iufc":
        raise RuntimeError(f"output must have numeric dtype, not {output}")
    return _passes.run(x, program, cval, *((None, output) if is_type else (output, None)))


def check_cval(x: Array, cval: complex, complex_weights: bool) -> None:
    if np.iscomplexobj(cval) and not _is_complex(x):
        raise (ValueError if complex_weights else TypeError)("cval is complex, but input is real")


def _is_complex(x: Array) -> bool:
    return type_of(x).startswith("complex")


def border_of(mode: Mode) -> Border:
    if isinstance(mode, str) and mode in _BORDERS:
        return _BORDERS[mode]
    raise RuntimeError(f"the mode must be one of {', '.join(_BORDERS)}, not {mode!r}")


def borders_of(mode: Modes, count: int) -> tuple[Border, ...]:
    return tuple(map(border_of, per_axis(mode, count)))


def anchor_of(size: int, origin: int) -> int:
    anchor = size // 2 + index(origin)
    if not 0 <= anchor < size:
        raise ValueError(f"the origin must be from {-(size // 2)} to {(size - 1) // 2}: {origin}")
    return anchor


def one_axis(axis: int, ndim: int) -> int:
    """Counted from the end."""
    if not -ndim <= index(axis) < ndim:
        raise np.exceptions.AxisError(f"axis {axis} is out of range for a {ndim}-D array")
    return index(axis) % ndim - ndim


def chosen_axes(axes: Ints | None, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(-ndim, 0))
    chosen = tuple(
        one_axis(axis, ndim) for axis in (axes if isinstance(axes, Iterable) else [axes])
    )
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes must be unique, not {axes}")
    return chosen


def per_axis(value: Any, count: int) -> list[Any]:
    """One value for each of so many axes."""
    if value is None or isinstance(value, (str, int, float)) or not np.iterable(value):
        return [value] * count
    if len(values := list(value)) != count:
        raise RuntimeError(f"sequence argument must have length equal to input rank, {count}")
    return values


def spread(value: Any, axes: Sequence[int], ndim: int) -> list[Any]:
    """One value for each axis of the array, which is 0 except on `axes`."""
    ordered = sorted(axes) if len(axes) == ndim else axes
    given = dict(zip(ordered, per_axis(value, len(axes)), strict=True))
    return [given.get(axis, 0) for axis in range(-ndim, 0)]
