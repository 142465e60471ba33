"""What is timed, and how fast it should be."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Kind: TypeAlias = Literal["dense", "gaussian", "box", "pad"]
TYPES = {"f32": np.float32, "u8": np.uint8, "i32": np.int32}


@dataclass(frozen=True)
class Image:
    """Random pixels."""

    type: str
    height: int
    width: int
    channels: int = 1
    planar: bool = False

    def __str__(self) -> str:
        if self.planar:
            return f"{self.type} {self.channels}x{self.height}x{self.width}"
        return f"{self.type} {self.height}x{self.width}" + f"x{self.channels}" * (self.channels > 1)

    @property
    def axes(self) -> tuple[int, int]:
        return (1, 2) if self.planar else (0, 1)

    def pixels(self) -> NDArray[Any]:
        return _pixels(self)


@cache
def _pixels(image: Image) -> NDArray[Any]:
    shape: tuple[int, ...] = (image.height, image.width)
    if image.channels > 1:
        shape = (image.channels, *shape) if image.planar else (*shape, image.channels)
    random = np.random.default_rng(0)
    if image.type == "f32":
        return random.random(shape, np.float32)
    dtype = np.dtype(TYPES[image.type])
    count = int(np.prod(shape))
    bits = random.bit_generator.random_raw(count * dtype.itemsize // 8 + 1)
    return bits.view(dtype)[:count].reshape(shape)


@dataclass(frozen=True)
class Workload:
    """One row of the report."""

    device: Literal["cpu", "cuda"]
    group: Literal["A", "B", "sizes"]
    image: Image
    kind: Kind
    size: int
    """The kernel's side, a Gaussian's σ, or the padding."""
    target_us: float | None = None
    """On an H100. CPU rows take their targets from their peers."""
    valid: bool = False
    from_host: bool = False
    small: bool = False
    """It measures the overhead of a call."""

    @property
    def name(self) -> str:
        notes = " valid" * self.valid + " host" * self.from_host + " small" * self.small
        return f"{self.kind} {self.size} {self.image}{notes}"

    @property
    def taps(self) -> int:
        return {"gaussian": 8 * self.size + 1, "pad": 1}.get(self.kind, self.size)

    @cached_property
    def factor(self) -> NDArray[np.float64]:
        """The weights along each axis, for all kinds but "dense"."""
        weights = np.ones(self.taps)
        if self.kind == "gaussian":
            weights = np.exp(-0.5 * ((np.arange(self.taps) - self.taps // 2) / self.size) ** 2)
        return np.asarray(weights / weights.sum())

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """The 2-D kernel. A dense one holds float32 values, so that every peer gets the same."""
        if self.kind != "dense":
            return np.outer(self.factor, self.factor)
        weights = np.random.default_rng(self.size).random((self.size, self.size))
        return np.asarray((weights / weights.sum()).astype(np.float32), np.float64)

    @property
    def before(self) -> int:
        """How far outside the image the first output starts reading."""
        return self.size if self.kind == "pad" else 0 if self.valid else self.taps // 2

    @property
    def output_shape(self) -> tuple[int, ...]:
        growth = 2 * self.size if self.kind == "pad" else 1 - self.taps if self.valid else 0
        sides = enumerate(self.image.pixels().shape)
        return tuple(side + growth * (axis in self.image.axes) for axis, side in sides)


SQUARE = Image("f32", 4096, 4096)
HD = Image("u8", 1080, 1920, 3)
PHOTO = Image("u8", 4000, 6000, 3)

_CPU_SIZES: list[tuple[Literal["A", "B"], Kind, list[int]]] = [
    ("A", "dense", [3, 5, 7, 11]),
    ("A", "gaussian", [1, 2, 8]),
    ("A", "box", [5, 31, 300]),
    ("B", "dense", [15, 31, 63, 301]),
    ("B", "gaussian", [32]),
]
_SMALL_SIZES: list[tuple[Kind, int]] = [("dense", 3), ("gaussian", 1), ("box", 5)]
_GPU_TARGETS: list[tuple[Literal["A", "B"], Image, Kind, dict[int, float]]] = [
    ("A", SQUARE, "dense", {3: 53, 5: 55, 7: 58, 9: 68, 11: 90, 15: 155}),
    ("A", SQUARE, "gaussian", {1: 57, 2: 65, 8: 140}),
    ("A", SQUARE, "box", {5: 57, 31: 90, 300: 160}),
    ("A", PHOTO, "dense", {3: 67, 5: 108, 7: 190}),
    ("A", PHOTO, "gaussian", {1: 120, 2: 180, 8: 600}),
    ("A", PHOTO, "box", {5: 100, 31: 200, 300: 400}),
    ("A", Image("i32", 10000, 14000), "pad", {2: 410}),
    ("B", SQUARE, "dense", {15: 140, 21: 190, 31: 220, 63: 330, 127: 350, 301: 380}),
    ("B", SQUARE, "gaussian", {32: 250}),
    ("B", PHOTO, "dense", {15: 400, 31: 900, 63: 1500}),
    ("B", PHOTO, "gaussian", {32: 900}),
    ("B", Image("f32", 532, 798, 3, planar=True), "dense", {300: 42}),
]
_DEVICES: list[Literal["cpu", "cuda"]] = ["cpu", "cuda"]
_SIDES = [3, 5, 7, 9, 11, 13, 15, 21, 31, 45, 63, 91, 127, 201, 301, 501, 1001]

WORKLOADS = [
    *(
        Workload("cpu", group, image, kind, size)
        for image in (SQUARE, HD)
        for group, kind, sizes in _CPU_SIZES
        for size in sizes
    ),
    *(
        Workload("cpu", "A", image, kind, size, small=True)
        for side in (32, 256)
        for image in (Image("f32", side, side), Image("u8", side, side, 3))
        for kind, size in _SMALL_SIZES
    ),
    *(
        Workload("cuda", group, image, kind, size, target)
        for group, image, kind, targets in _GPU_TARGETS
        for size, target in targets.items()
    ),
    Workload("cuda", "A", SQUARE, "dense", 7, 4000, from_host=True),
    Workload("cuda", "B", Image("f32", 1080, 1920), "dense", 32, 40, valid=True),
    *(Workload(device, "sizes", SQUARE, "dense", side) for device in _DEVICES for side in _SIDES),
]
