"""Images of random pixels, which the host and a GPU can each make without the other."""

from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPES: dict[str, type[np.number[Any]]] = {
    "u8": np.uint8,
    "i8": np.int8,
    "u16": np.uint16,
    "i16": np.int16,
    "i32": np.int32,
    "f32": np.float32,
    "f64": np.float64,
}
# The values repeat after this many, which is far quicker than drawing billions. It is a prime.
_PERIOD = 1_048_583


@dataclass(frozen=True)
class Image:
    """Its shape is (planes, height, width, channels), without the first or last if it is 1."""

    type: str
    height: int
    width: int
    channels: int = 1
    planes: int = 1
    margin: int = 0
    """The image is a view, cropped by this many columns on the left and one on the right."""

    def __str__(self) -> str:
        return f"{self.type} {'x'.join(map(str, self.shape))}" + " crop" * (self.margin > 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_with(self.height, self.width)

    def shape_with(self, height: int, width: int) -> tuple[int, ...]:
        planes, channels = (
            (self.planes,) * (self.planes > 1),
            (self.channels,) * (self.channels > 1),
        )
        return (*planes, height, width, *channels)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def axes(self) -> tuple[int, int]:
        return (1, 2) if self.planes > 1 else (0, 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self.type])

    @property
    def level(self) -> float:
        """No pixel's magnitude is larger."""
        return 1.0 if self.dtype.kind == "f" else min(np.iinfo(self.dtype).max + 1.0, 2.0**24)

    def in_four_axes(self, array: Any) -> Any:
        """A view of this image, or of its result, with all four axes."""
        array = array if self.planes > 1 else array[None]
        return array if self.channels > 1 else array[..., None]

    def in_own_axes(self, array: Any) -> Any:
        """Undoes `in_four_axes`."""
        array = array if self.channels > 1 else array[..., 0]
        return array if self.planes > 1 else array[0]

    def pixels(self) -> NDArray[Any]:
        """Shared among callers."""
        return _pixels(self)

    def make(self, module: ModuleType) -> Any:
        """The pixels as a new array of NumPy or CuPy."""
        count, values = prod(self._stored), module.asarray(_values(self))
        stored = module.tile(values[:count], -(-count // _PERIOD))[:count].reshape(self._stored)
        return self.in_own_axes(stored[:, :, self.margin : self.margin + self.width])

    def at(self, *places: Any) -> NDArray[Any]:
        """The pixels at every combination of these planes, rows, columns and channels."""
        planes, rows, columns, channels = places
        mesh = np.ix_(planes, rows, columns + self.margin, channels)
        return np.asarray(_values(self)[np.ravel_multi_index(mesh, self._stored) % _PERIOD])

    @property
    def _stored(self) -> tuple[int, int, int, int]:
        return self.planes, self.height, self.width + self.margin + (self.margin > 0), self.channels


@lru_cache(2)
def _pixels(image: Image) -> NDArray[Any]:
    return np.asarray(image.make(np))


def _values(image: Image) -> NDArray[Any]:
    return _period(image.dtype, int(image.level))


@cache
def _period(dtype: np.dtype[Any], level: int) -> NDArray[Any]:
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        return random.random(_PERIOD).astype(dtype)
    return random.integers(-level * (dtype.kind == "i"), level, _PERIOD).astype(dtype)
