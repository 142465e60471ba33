"""The convolution layers of well-known networks, from which the sweep draws."""

from dataclasses import replace
from random import Random

from bench.layer_cases import COLUMNS, Case, Row

_BATCHES = {"cpu": [1, 1, 2, 4, 8], "cuda": [1, 2, 4, 8, 16, 32, 64]}
# Of the input's side, which is 224 for the classifiers and 256 for the U-Net.
_SCALES = [0.5, 0.75, 1, 1, 1, 1.25, 1.5]
_MOST_PRODUCTS = {"cpu": 2e10, "cuda": 3e11}


def _depthwise(channels: int, side: int, kernel: int, stride: int = 1) -> Row:
    return Row(channels, channels, side, kernel, stride, groups=channels)


def _mobilenet_v2() -> list[Row]:
    rows, channels, side = (
        [Row(3, 32, 224, 3, 2), _depthwise(32, 112, 3), Row(32, 16, 112, 1)],
        16,
        112,
    )
    for filters, stride in (24, 2), (32, 2), (64, 2), (96, 1), (160, 2), (320, 1):
        wide = 6 * channels
        rows += [Row(channels, wide, side, 1), _depthwise(wide, side, 3, stride)]
        channels, side = filters, side // stride
        rows.append(Row(wide, filters, side, 1))
    return [*rows, Row(320, 1280, 7, 1)]


def _u_net() -> list[Row]:
    rows = [Row(3, 64, 256, 3), Row(64, 2, 256, 1), Row(1024, 1024, 16, 3)]
    for level in range(4):
        channels, side = 64 << level, 256 >> level
        rows += [Row(channels, channels, side, 3), Row(2 * channels, channels, side, 3)]
        rows.append(Row(channels, 2 * channels, side // 2, 3))
    return rows


def _convnext_tiny() -> list[Row]:
    rows = [Row(3, 96, 224, 4, 4)]
    for level in range(4):
        channels, side = 96 << level, 56 >> level
        rows += [_depthwise(channels, side, 7)]
        rows += [Row(channels, 4 * channels, side, 1), Row(4 * channels, channels, side, 1)]
        rows += [Row(channels, 2 * channels, side, 2, 2)] * (level < 3)
    return rows


_NETWORKS = [_mobilenet_v2(), _u_net(), _convnext_tiny()]


def draw(device: str, seed: int, number: int) -> Case:
    """A layer of one of the networks, with a size of input, a batch and a type."""
    random = Random(f"{seed} {number}")
    while True:
        row = random.choice(random.choice(_NETWORKS))
        row = replace(row, side=round(row.side * random.choice(_SCALES)))
        column = replace(random.choice(COLUMNS[device]), batch=random.choice(_BATCHES[device]))
        case = Case(row, column)
        products = case.weight.size * column.batch * case.output_shape[2] ** 2
        if products <= _MOST_PRODUCTS[device]:
            return case
