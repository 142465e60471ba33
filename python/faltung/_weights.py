"""Kernels from any weights, which are converted where the engine cannot read them as they are."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._libraries import to_numpy
from faltung._native import Kernel
from faltung._options import Array

ComplexKernel: TypeAlias = list[tuple[complex, Kernel]]
"""A sum of real kernels of one size, each times 1, -1, i or -i."""

COPY = Kernel.box_mean(1)
"""The kernel of `pad`."""


def dense(weights: Array, flip: bool) -> Kernel | ComplexKernel:
    if kernel := Kernel.dense(weights, flip):
        return kernel
    parts = _parts(weights, "kernel", conjugate=not flip)
    return _sum([(unit, Kernel.dense(part, flip)) for unit, part in parts])


def separable(column: Array, row: Array) -> Kernel | ComplexKernel:
    if kernel := Kernel.separable(column, row):
        return kernel
    columns, rows = _parts(column, "column", conjugate=True), _parts(row, "row", conjugate=True)
    return _sum([(u * v, Kernel.separable(c, r)) for u, c in columns for v, r in rows])


def _parts(weights: Array, name: str, *, conjugate: bool) -> list[tuple[complex, NDArray[Any]]]:
    array = to_numpy(weights, name)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}")
    parts: list[tuple[complex, NDArray[Any]]] = [(1, array.real)]
    if array.dtype.kind == "c":
        parts.append((-1j if conjugate else 1j, array.imag))
    # The engine refuses the infinities that an overflow leaves.
    with np.errstate(over="ignore"):
        return [(unit, part.astype(np.float64)) for unit, part in parts]


def _sum(terms: list[tuple[complex, Kernel | None]]) -> Kernel | ComplexKernel:
    kernels = [(unit, kernel) for unit, kernel in terms if kernel is not None]
    assert len(kernels) == len(terms), "the engine reads any fresh float64 array"
    return kernels[0][1] if len(kernels) == 1 else kernels
