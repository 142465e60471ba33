"""The kinds of kernel that are timed, with weights worked out here rather than by faltung."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Kind: TypeAlias = Literal[
    "dense",
    "signed",
    "whole",
    "motion",
    "separable",
    "gaussian",
    "box",
    "disk",
    "unsharp",
    "log",
    "sobel",
    "laplace",
    "pad",
]
Weights: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Kernel:
    """Dense weights are positive, signed ones of either sign, and whole ones from −2 to 2."""

    kind: Kind
    size: float = 3
    """The side, a Gaussian's σ, a disk's radius, or the padding."""
    width: int | None = None
    """The number of columns, where that is not `size`."""

    def __str__(self) -> str:
        if self.kind in ("sobel", "laplace"):
            return self.kind
        return f"{self.kind} {self.size:g}" + f"x{self.width}" * (self.width is not None)

    @property
    def is_derivative(self) -> bool:
        """Whether its result on an integer image is wanted as floats."""
        return self.kind in ("whole", "log", "sobel", "laplace")

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.weights.shape
        return rows, columns

    @property
    def _sides(self) -> tuple[int, int]:
        return int(self.size), self.width or int(self.size)

    @cached_property
    def bell(self) -> Weights:
        reach = int(4 * self.size + 0.5)
        return _normalized(np.exp(-0.5 * (np.arange(-reach, reach + 1) / self.size) ** 2))

    @cached_property
    def terms(self) -> list[tuple[Weights, Weights]]:
        """Columns and rows whose outer products add up to the kernel, if it is so defined."""
        rows, columns = self._sides
        match self.kind:
            case "gaussian":
                return [(self.bell, self.bell)]
            case "box":
                return [(_normalized(np.ones(rows)), _normalized(np.ones(columns)))]
            case "separable":
                draw = np.random.default_rng(rows).random
                return [(_normalized(draw(rows)), _normalized(draw(columns)))]
            case "sobel":
                return [(np.array([1.0, 2, 1]), np.array([-1.0, 0, 1]))]
            case "log":
                squares = (np.arange(self.bell.size) - self.bell.size // 2) ** 2
                curve = self.bell * (squares - squares @ self.bell) / self.size**4
                return [(curve, self.bell), (self.bell, curve)]
            case _:
                return []

    @cached_property
    def weights(self) -> Weights:
        """Random ones are float32 values, so that every peer gets the same."""
        random, sides = np.random.default_rng(int(self.size)), self._sides
        weights: Weights
        match self.kind:
            case "dense":
                return _normalized(random.random(sides)).astype(np.float32).astype(np.float64)
            case "signed":
                weights = random.standard_normal(sides)
                return _normalized(weights).astype(np.float32).astype(np.float64)
            case "whole":
                return random.choice([-2.0, -1, 1, 2], sides)
            case "motion":
                weights, steps = np.zeros(sides), np.linspace(0, 1, max(sides), endpoint=False)
                weights[(steps * sides[0]).astype(int), (steps * sides[1]).astype(int)] = 1
                return _normalized(weights)
            case "disk":
                squares = np.arange(-int(self.size), int(self.size) + 1) ** 2
                return _normalized((squares[:, None] + squares <= self.size**2).astype(np.float64))
            case "unsharp":
                weights = -np.outer(self.bell, self.bell)
                weights[self.bell.size // 2, self.bell.size // 2] += 2
                return weights
            case "laplace":
                return np.array([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])
            case "pad":
                return np.ones((1, 1))
            case _:
                return np.asarray(sum(np.outer(column, row) for column, row in self.terms))


def _normalized(weights: Weights) -> Weights:
    return np.asarray(weights / np.abs(weights).sum())


def spread(weights: Weights, dilation: int) -> Weights:
    """With zeros between the taps, for a peer that has no dilation."""
    wide = np.zeros([(side - 1) * dilation + 1 for side in weights.shape])
    wide[(slice(None, None, dilation),) * weights.ndim] = weights
    return wide
