"""The keyword arguments that all filters share."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from numpy.typing import DTypeLike

Array: TypeAlias = Any
"""A NumPy array, anything that converts to one, or an array that speaks DLPack."""

Border: TypeAlias = Literal["constant", "nearest", "symmetric", "reflect101", "wrap"]
Padding: TypeAlias = tuple[tuple[int, int], tuple[int, int]]


class Options(TypedDict, total=False):
    """See `faltung.correlate`."""

    mode: Literal["same", "valid", "full"] | Padding
    border: Border | tuple[Border, Border] | None
    cval: complex
    anchor: int | tuple[int, int] | None
    stride: int | tuple[int, int]
    dilation: int | tuple[int, int]
    axes: tuple[int, int] | None
    nan: Literal["propagate", "interpolate"]
    dtype: DTypeLike | None
    out: Array | None
    method: str
    device: str | None


_DEFAULTS = {
    "mode": "same",
    "cval": 0,
    "stride": 1,
    "dilation": 1,
    "nan": "propagate",
    "method": "auto",
}

_Function = TypeVar("_Function", bound=Callable[..., Array])


def shows_options(function: _Function) -> _Function:
    """Makes `help` spell out `**options`, at no cost to a call."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name))
        for name in Options.__annotations__
    ]
    vars(function)["__signature__"] = signature.replace(parameters=own + shared)
    return function
