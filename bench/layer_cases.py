"""The layers that are timed, and the check of their results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung

LAYOUTS = ("nchw", "nhwc")
_CHECKED_PIXELS = 64
_PEER_TOLERANCE = 5e-3


class WrongLayerError(Exception):
    """A result is too far from the reference."""


@dataclass(frozen=True)
class Row:
    """A square layer."""

    channels: int
    filters: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1

    @property
    def padding(self) -> int:
        """Half the kernel, but for the even ones that cut an image into patches."""
        return self.kernel // 2 * (self.kernel % 2)

    @property
    def name(self) -> str:
        kind = (
            f"{self.channels} to {self.filters}" if self.groups == 1 else f"depthwise {self.groups}"
        )
        stride = f" stride {self.stride}" if self.stride > 1 else ""
        return f"{kind}, {self.side}, {self.kernel}x{self.kernel}{stride}"


@dataclass(frozen=True)
class Column:
    type: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.type} batch {self.batch}"

    @property
    def dtype(self) -> str:
        return "float16" if self.type == "f16" else "float32"


ROWS = [
    Row(3, 64, 224, 7, stride=2),
    Row(3, 64, 224, 3),
    Row(16, 16, 256, 3),
    Row(64, 64, 56, 3),
    Row(128, 128, 28, 3),
    Row(256, 256, 14, 3),
    Row(512, 512, 7, 3),
    Row(128, 256, 28, 3, stride=2),
    Row(256, 64, 56, 1),
    Row(144, 144, 56, 3, groups=144),
    Row(96, 96, 56, 7, groups=96),
    Row(128, 128, 56, 31, groups=128),
]
COLUMNS = {
    "cpu": [Column("f32", 1), Column("f32", 8)],
    "cuda": [Column("f32", 32), Column("tf32", 32), Column("f16", 32), Column("f32", 1)],
}
_TOLERANCES = {"f32": 1e-5, "tf32": 2e-3, "f16": 5e-4}


def in_layout(x: Any, layout: str) -> Any:
    """A view of an NCHW array with its axes in the order of `layout`."""
    return x if layout == "nchw" else x.swapaxes(1, 2).swapaxes(2, 3)


def as_nchw(x: Any, layout: str) -> Any:
    return x if layout == "nchw" else x.swapaxes(2, 3).swapaxes(1, 2)


@dataclass(frozen=True)
class Case:
    row: Row
    column: Column

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        return self.column.batch, self.row.channels, self.row.side, self.row.side

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        side = (self.row.side + 2 * self.row.padding - self.row.kernel) // self.row.stride + 1
        return self.column.batch, self.row.filters, side, side

    @cached_property
    def weight(self) -> NDArray[Any]:
        row = self.row
        shape = (row.filters, row.channels // row.groups, row.kernel, row.kernel)
        values = np.random.default_rng(1).standard_normal(shape, np.float32)
        return np.asarray(values / values[0].size ** 0.5, self.column.dtype)

    @cached_property
    def bias(self) -> NDArray[Any]:
        return np.random.default_rng(2).uniform(-1, 1, self.row.filters).astype(self.column.dtype)

    def layer(self, layout: str) -> faltung.Conv2d:
        return faltung.Conv2d(
            self.weight,
            self.bias,
            stride=self.row.stride,
            padding=self.row.padding,
            groups=self.row.groups,
            activation="relu",
            layout=layout,
            precision="tf32" if self.column.type == "tf32" else "full",
        )

    def checker(
        self, x: Any, to_numpy: Callable[[Any], NDArray[Any]]
    ) -> Callable[[Any, bool, bool], float]:
        """Holds NCHW results against `float64` sums at corners and at random pixels."""
        row, (batch, _, side, _) = self.row, self.output_shape
        places = np.random.default_rng(3).integers((batch, side, side), size=(_CHECKED_PIXELS, 3))
        places[:4] = (
            (0, 0, 0),
            (0, 0, side - 1),
            (batch - 1, side - 1, 0),
            (batch - 1, side - 1, side - 1),
        )
        n, i, j = places.T
        taps = np.arange(row.kernel) - row.padding
        ys, xs = (
            (i[:, None] * row.stride + taps)[:, :, None],
            (j[:, None] * row.stride + taps)[:, None],
        )
        inner_ys, inner_xs = ys.clip(0, row.side - 1), xs.clip(0, row.side - 1)
        patches = to_numpy(x[n[:, None, None], :, inner_ys, inner_xs]).astype(np.float64)
        patches *= ((ys == inner_ys) & (xs == inner_xs))[..., None]
        grouped = patches.transpose(3, 0, 1, 2).reshape(row.groups, -1, len(n), row.kernel**2)
        left = grouped.swapaxes(1, 2).reshape(row.groups, len(n), -1)
        right = self.weight.astype(np.float64).reshape(row.groups, row.filters // row.groups, -1)
        # Not `@`, whose threads would go on spinning while the contenders are timed.
        sums = np.einsum("gpk,gfk->pgf", left, right).reshape(len(n), row.filters)

        def check(result: Any, fused: bool, strict: bool) -> float:
            expected = np.maximum(sums + self.bias, 0) if fused else sums
            difference = to_numpy(result[n, :, i, j]) - expected
            error = float(np.sqrt((difference**2).sum() / (expected**2).sum()))
            if not error < (_TOLERANCES[self.column.type] if strict else _PEER_TOLERANCE):
                raise WrongLayerError(f"the relative L2 error is {error:.1e}")
            return error

        return check
