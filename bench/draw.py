"""Seeded random workloads: the cases between the benchmark's fixed rows."""

import argparse
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from math import exp, isqrt, log
from random import Random
from typing import Any

from bench.images import Image
from bench.kernels import Kernel, Kind
from bench.workloads import DEVICES, DeviceName, Workload

LEAST_SIDE, MOST_SIDE = 16, 16000

# The odds of each choice.
_TYPES = {"u8": 6, "f32": 6, "u16": 3, "f64": 2, "i16": 1, "i8": 1, "i32": 1}
_FORMS = {"photo": 12, "tall": 2, "wide": 2, "stack": 4}
_CHANNELS = {1: 28, 3: 16, 4: 6, 2: 2} | dict.fromkeys(range(5, 17), 1)
_KINDS: dict[Kind, int] = {
    "gaussian": 5,
    "box": 4,
    "dense": 4,
    "separable": 2,
    "signed": 2,
    "whole": 1,
    "motion": 1,
    "disk": 1,
    "unsharp": 1,
    "log": 1,
    "sobel": 1,
    "laplace": 1,
}
_MODES = {"same": 6, "valid": 1, "full": 1}
_BORDERS = {"symmetric": 2, "constant": 1, "nearest": 1, "reflect101": 1, "wrap": 1}
_STEPS = {1: 24, 2: 2, 3: 1, 4: 1}


def numbers(text: str) -> Sequence[int]:
    if ":" in text:
        return range(*map(int, text.split(":")))
    return [int(number) for number in text.split(",")]


def add_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("pattern", nargs="?", default="", type=re.compile, help="a regular expression for names")
    option("--device", choices=DEVICES, default="cpu")
    option("--seed", type=int, default=int(time.time()), help="default: a fresh one")
    option("--cases", type=numbers, default="0:200", help="such as 0:200 or 7,12 (default: 0:200)")
    option("--most", type=float, default=MOST_SIDE**2, help="values in an image, such as 1e7")


def drawn(arguments: argparse.Namespace) -> dict[int, Workload]:
    """The cases that those options choose, by their numbers."""
    cases = {n: draw(arguments.device, arguments.seed, n, arguments.most) for n in arguments.cases}
    return {n: case for n, case in cases.items() if arguments.pattern.search(case.name)}


def draw(device: DeviceName, seed: int, number: int, most_values: int) -> Workload:
    """One case of a seed. Each case has a generator of its own, so it can be timed alone."""
    random = Random(f"{seed} {number}")
    while True:
        image = _image(random)
        options: dict[str, Any]
        options = {"mode": _MODES, "border": _BORDERS, "stride": _STEPS, "dilation": _STEPS}
        chosen: Any = {name: _choose(random, odds) for name, odds in options.items()}
        workload = Workload(device, "sweep", image, _kernel(random), **chosen)
        # Past the image's own size, most peers' borders are wrong or refused.
        fits = workload.span[0] <= image.height and workload.span[1] <= image.width
        if fits and image.size <= most_values:
            return workload


def _choose(random: Random, odds: dict[Any, int]) -> Any:
    return random.choices(list(odds), list(odds.values()))[0]


def _between(random: Random, least: float, most: float) -> float:
    """Each doubling is as likely as any other."""
    return exp(random.uniform(log(least), log(most)))


def _side(random: Random, least: float, most: float) -> int:
    """A prime, a multiple of 16 or any number, with equal odds."""
    side = round(_between(random, max(least, LEAST_SIDE), min(most, MOST_SIDE)))
    prime = next(n for n in count(side) if all(n % d for d in range(2, isqrt(n) + 1)))
    return min(random.choice([prime, side // 16 * 16, side]), MOST_SIDE)


def _image(random: Random) -> Image:
    form, planes = _choose(random, _FORMS), 1
    if form in ("tall", "wide"):
        sides = _side(random, 1000, MOST_SIDE), _side(random, 0, 100)
        height, width = sides if form == "tall" else sides[::-1]
    else:
        height = _side(random, 0, 256 if form == "stack" else MOST_SIDE)
        width = _side(random, height / 2, height * 2)
        planes = round(_between(random, 2, 2000)) if form == "stack" else 1
    image = Image(_choose(random, _TYPES), height, width, _choose(random, _CHANNELS), planes)
    return replace(image, margin=random.randint(1, 15)) if random.random() < 0.2 else image


def _kernel(random: Random) -> Kernel:
    kind = _choose(random, _KINDS)
    if kind in ("sobel", "laplace"):
        return Kernel(kind)
    if kind in ("gaussian", "unsharp", "log"):
        return Kernel(kind, round(_between(random, 0.5, 40 if kind == "gaussian" else 8), 1))
    if kind == "disk":
        return Kernel(kind, round(_between(random, 1, 40)))

    def side() -> int:
        most = {"box": 400, "whole": 15}.get(kind, 200)
        return round(_between(random, 2, most)) | (random.random() < 0.8)

    if kind == "motion" or random.random() < 0.25:
        return Kernel(kind, side(), side())
    return Kernel(kind, side())
