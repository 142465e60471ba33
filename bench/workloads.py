"""What is timed, and how fast it should be."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from bench.images import Image
from bench.kernels import Kernel, Kind, Weights, spread

DeviceName: TypeAlias = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Workload:
    """One row of the report."""

    device: DeviceName
    group: Literal["A", "B", "sizes", "growth", "sweep"]
    image: Image
    kernel: Kernel
    target_us: float | None = None
    """On an H100. Other rows take their targets from their peers."""
    mode: Literal["same", "valid", "full"] = "same"
    border: str = "symmetric"
    stride: int = 1
    dilation: int = 1
    from_host: bool = False
    small: bool = False
    """It measures the overhead of a call."""

    @property
    def name(self) -> str:
        notes = {
            self.mode: self.mode != "same",
            self.border: self.border != "symmetric" and self.kernel.kind != "pad",
            f"stride {self.stride}": self.stride > 1,
            f"dilation {self.dilation}": self.dilation > 1,
            "host": self.from_host,
            "small": self.small,
        }
        return " ".join([f"{self.kernel} {self.image}", *filter(notes.get, notes)])

    @property
    def weights(self) -> Weights:
        """The 2-D kernel, with its dilation written out."""
        return spread(self.kernel.weights, self.dilation)

    @property
    def terms(self) -> list[tuple[Weights, Weights]]:
        """The kernel's terms, likewise."""
        return [(spread(c, self.dilation), spread(r, self.dilation)) for c, r in self.kernel.terms]

    @property
    def span(self) -> tuple[int, int]:
        rows, columns = ((side - 1) * self.dilation + 1 for side in self.kernel.shape)
        return rows, columns

    @property
    def before(self) -> tuple[int, int]:
        """How far above and left of the image the first output starts reading."""
        if self.kernel.kind == "pad":
            return int(self.kernel.size), int(self.kernel.size)
        above, left = (
            self.dilation * {"same": side // 2, "valid": 0, "full": side - 1}[self.mode]
            for side in self.kernel.shape
        )
        return above, left

    @property
    def unstrided(self) -> tuple[int, int]:
        """The output's height and width, were the stride 1."""
        sides = zip((self.image.height, self.image.width), self.span, self.before, strict=True)
        is_same = self.mode == "same" and self.kernel.kind != "pad"
        height, width = (n if is_same else n + 2 * before - span + 1 for n, span, before in sides)
        return height, width

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.image.shape_with(*(-(-side // self.stride) for side in self.unstrided))

    @property
    def output_type(self) -> np.dtype[Any]:
        is_widened = self.kernel.is_derivative and self.image.dtype.kind != "f"
        return np.dtype(np.float32) if is_widened else self.image.dtype

    @property
    def copied_bytes(self) -> int:
        """The size of a copy that reads and writes as many bytes in all."""
        written = prod(self.output_shape) * self.output_type.itemsize
        return (self.image.size * self.image.dtype.itemsize + written) // 2

    def plain(self) -> "Workload":
        """The job of a peer without modes or strides, whose user would pad before or slice after.

        The peer is spared both.
        """
        image = self.image
        if self.mode == "full":
            image = replace(image, height=self.unstrided[0], width=self.unstrided[1])
        return replace(self, image=image, mode="same", stride=1)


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
_SMALL_KERNELS = [Kernel("dense", 3), Kernel("gaussian", 1), Kernel("box", 5)]
_GPU_TARGETS: list[tuple[Literal["A", "B"], Image, Kind, dict[int, float]]] = [
    ("A", SQUARE, "dense", {3: 53, 5: 55, 7: 58, 9: 68, 11: 90, 15: 155}),
    ("A", SQUARE, "gaussian", {1: 57, 2: 65, 8: 140}),
    ("A", SQUARE, "box", {5: 57, 31: 90, 300: 160}),
    ("A", PHOTO, "dense", {3: 67, 5: 108, 7: 190}),
    ("A", PHOTO, "gaussian", {1: 120, 2: 180, 8: 600}),
    ("A", PHOTO, "box", {5: 100, 31: 200, 300: 400}),
    ("B", SQUARE, "dense", {15: 140, 21: 190, 31: 220, 63: 330, 127: 350, 301: 380}),
    ("B", SQUARE, "gaussian", {32: 250}),
    ("B", PHOTO, "dense", {15: 400, 31: 900, 63: 1500}),
    ("B", PHOTO, "gaussian", {32: 900}),
    ("B", Image("f32", 532, 798, planes=3), "dense", {300: 42}),
]
DEVICES: list[DeviceName] = ["cpu", "cuda"]
# Each image, and one with ten times its pixels.
_GROWN = [SQUARE, Image("f32", 12952, 12952), PHOTO, Image("u8", 12648, 18976, 3)]
_GROWN_KERNELS = [Kernel("dense", 5), Kernel("gaussian", 8), Kernel("box", 31), Kernel("dense", 63)]
_SIDES = [3, 5, 7, 9, 11, 13, 15, 21, 31, 45, 63, 91, 127, 201, 301, 501, 1001]

WORKLOADS = [
    *(
        Workload("cpu", group, image, Kernel(kind, size))
        for image in (SQUARE, HD)
        for group, kind, sizes in _CPU_SIZES
        for size in sizes
    ),
    *(
        Workload("cpu", "A", image, kernel, small=True)
        for side in (32, 256)
        for image in (Image("f32", side, side), Image("u8", side, side, 3))
        for kernel in _SMALL_KERNELS
    ),
    *(
        Workload("cuda", group, image, Kernel(kind, size), target)
        for group, image, kind, targets in _GPU_TARGETS
        for size, target in targets.items()
    ),
    Workload("cuda", "A", Image("i32", 10000, 14000), Kernel("pad", 2), 410, border="constant"),
    Workload("cuda", "A", SQUARE, Kernel("dense", 7), 4000, from_host=True),
    Workload("cuda", "B", Image("f32", 1080, 1920), Kernel("dense", 32), 40, mode="valid"),
    *(Workload(device, "sizes", SQUARE, Kernel("dense", n)) for device in DEVICES for n in _SIDES),
    *(
        Workload(device, "growth", image, kernel)
        for device in DEVICES
        for kernel in _GROWN_KERNELS
        for image in _GROWN
    ),
]
