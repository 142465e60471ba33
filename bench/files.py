"""From JPEG files to JPEG files under a Gaussian of σ 8: one photograph, and a batch on a GPU."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np

ROOT = Path(__file__).parents[1]
SIGMA, TAPS, QUALITY = 8, 65, 90
DISTINCT = 8
"""The number of different pictures in a batch."""
TOLERANCE = 1.5
"""On the mean error in levels, of which the JPEG codec alone makes about 0.6."""

Contender = Callable[[Path, Path], object]
"""Filters every file of one folder into another."""

# The lowest that libvips allows. It gives 59 taps, of which the outer 16 round to zero.
VIPS_CUT_OFF = 0.001
PROGRAMS = {
    "libvips": f"""
import pyvips
pyvips.cache_set_max(0)
image = pyvips.Image.new_from_file(source, access="sequential")
image = image.gaussblur({SIGMA}, min_ampl={VIPS_CUT_OFF})
image.jpegsave(target, Q={QUALITY}, subsample_mode="on")
""",
    "OpenCV": f"""
import cv2
image = cv2.GaussianBlur(cv2.imread(source), ({TAPS}, {TAPS}), {SIGMA})
cv2.imwrite(target, image, [cv2.IMWRITE_JPEG_QUALITY, {QUALITY}])
""",
}


def make_inputs(folder: Path, count: int, height: int, width: int) -> None:
    """The photograph, enlarged and shifted, with noise of σ 3."""
    photo = cv2.resize(
        cv2.imread(ROOT / "rocket.jpg"), (width, height), None, 0, 0, cv2.INTER_CUBIC
    )
    for first in range(min(count, DISTINCT)):
        noise = 3 * np.random.default_rng(first).standard_normal(photo.shape, np.float32)
        pixels = (np.roll(photo, 99 * first, 1) + noise).round().clip(0, 255).astype(np.uint8)
        _, file = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])
        for number in range(first, count, DISTINCT):
            (folder / f"{number:05}.jpg").write_bytes(file)


def error(inputs: Path, outputs: Path) -> float:
    """The worst file's mean distance from an exact blur, away from the border."""
    names, errors = sorted(path.name for path in inputs.iterdir()), []
    inner = np.s_[TAPS:1200, TAPS:1200]
    for first, name in enumerate(names[:DISTINCT]):
        source, result = cv2.imread(inputs / name), cv2.imread(outputs / name)
        if len({(outputs / name).read_bytes() for name in names[first::DISTINCT]}) > 1:
            raise ValueError(f"the copies of {name} gave different results")
        if result.shape != source.shape:
            raise ValueError(f"{name} has become {result.shape}")
        exact = cv2.GaussianBlur(source[:1300, :1300].astype(np.float32), (TAPS, TAPS), SIGMA)
        errors.append(np.abs(exact - result[:1300, :1300])[:-TAPS, :-TAPS][inner].mean())
    if max(errors) > TOLERANCE:
        raise ValueError(f"a result is off by {max(errors):.1f} levels on average")
    return float(max(errors))


def command(*arguments: object) -> None:
    subprocess.run([str(argument) for argument in arguments], check=True)


def command_line(program: Path, device: str, inputs: Path, outputs: Path) -> None:
    options = "--gaussian", SIGMA, "--quality", QUALITY, "--device", device
    command(program, "filter", inputs, "--out-dir", outputs, *options)


def in_python(inputs: Path, outputs: Path) -> None:
    """Files that several threads read at a time are decoded as a batch."""
    import faltung

    def convert(path: Path) -> None:
        soft = faltung.gaussian(faltung.imread(path, device="cuda"), SIGMA, axes=(0, 1))
        faltung.imwrite(outputs / path.name, soft, quality=QUALITY)

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(convert, inputs.iterdir()))


def photo_peers() -> Iterator[tuple[str, Contender]]:
    def of_one_file(run: Callable[[str, str], object]) -> Contender:
        return lambda inputs, outputs: run(str(inputs / "00000.jpg"), str(outputs / "00000.jpg"))

    def vips(source: str, target: str) -> None:
        target += f"[Q={QUALITY},subsample-mode=on]"
        command("vips", "gaussblur", source, target, SIGMA, "--min-ampl", VIPS_CUT_OFF)

    def in_process(program: str, source: str, target: str) -> None:
        command(sys.executable, "-c", f"source, target = {source!r}, {target!r}{program}")

    def in_here(program: str, source: str, target: str) -> None:
        exec(program, {"source": source, "target": target})

    yield "libvips, the vips command", of_one_file(vips)
    for name, program in PROGRAMS.items():
        yield f"{name}, a Python process", of_one_file(partial(in_process, program))
        yield f"{name}, in a running Python", of_one_file(partial(in_here, program))


def torchvision(inputs: Path, outputs: Path, batch: int = 64) -> None:
    """Other threads read and write. Two passes in float32 are its fastest blur."""
    import torch
    from torchvision import io
    from torchvision.transforms.v2.functional import gaussian_blur

    paths = sorted(inputs.iterdir())
    with ThreadPoolExecutor(4) as readers, ThreadPoolExecutor(4) as writers:
        files, written = readers.map(io.read_file, paths), []
        for start in range(0, len(paths), batch):
            names = [path.name for path in paths[start : start + batch]]
            pixels: Any = io.decode_jpeg([next(files) for _ in names], device="cuda")
            pixels = torch.stack(pixels).float()
            for size in [TAPS, 1], [1, TAPS]:
                pixels = gaussian_blur(pixels, size, [SIGMA, SIGMA])
            pixels = pixels.round_().byte()
            # Its codecs run on streams of their own, and do not always wait for this one.
            torch.cuda.synchronize()
            for name, file in zip(names, io.encode_jpeg(list(pixels), QUALITY), strict=True):
                written.append(writers.submit(io.write_file, outputs / name, file.cpu()))
        for future in written:
            future.result()


def compare(contenders: Mapping[str, Contender], inputs: Path, rounds: int) -> bool:
    """Prints a table, and returns whether the first contender has worked. Round 0 warms up."""
    outputs, count = inputs.with_name("out"), len(list(inputs.iterdir()))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    spans: dict[str, list[float]] = {name: [] for name in contenders}
    errors, failures = {}, {}
    for turn in range(1 + rounds):
        for name in [name for name in contenders if name not in failures]:
            outputs.mkdir()
            try:
                start = time.perf_counter()
                contenders[name](inputs, outputs)
                times[name].append(time.perf_counter() - start)
                written = [path.stat().st_mtime for path in outputs.iterdir()]
                spans[name].append(max(written) - min(written))
                if turn == 0:
                    errors[name] = error(inputs, outputs)
            except Exception as failure:
                failures[name] = failure
            shutil.rmtree(outputs)
    medians = {name: median(times[name][1:]) for name in contenders if name not in failures}
    own = medians.get(next(iter(contenders)), float("nan"))
    print("| Program | Time | faltung's speed-up | Mean error | Files a second | Once started |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, seconds in medians.items():
        span = median(spans[name][1:])
        rates = f"{count / seconds:,.0f} | {f'{(count - 1) / span:,.0f}' if span else ''}"
        print(f"| {name} | {seconds:.3f} s | {seconds / own:.2f} | {errors[name]:.2f} | {rates} |")
    for name, cause in failures.items():
        print(f"\n{name} is not timed: {cause}")
    return next(iter(contenders)) not in failures


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.files", description=__doc__)
    parser.add_argument("row", nargs="?", choices=["photo", "batch"], help="default: what can run")
    parser.add_argument("--faltung", type=Path, default=ROOT / "target/release/faltung")
    parser.add_argument("--count", type=int, default=2000, help="the files in the batch")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(arguments)
    if not args.faltung.exists():
        parser.error(f"there is no {args.faltung}: run cargo build --release")
    ours, worked = partial(command_line, args.faltung), True
    has_gpu = b"cuda:" in subprocess.check_output([args.faltung, "devices"])
    for row in [args.row] if args.row else ["photo", "batch"][: 1 + has_gpu]:
        contenders: dict[str, Contender]
        if row == "photo":
            count, height, width = 1, 4000, 6000
            contenders = {"faltung": partial(ours, "cpu"), **dict(photo_peers())}
        else:
            count, height, width = args.count, 1080, 1920
            contenders = {
                "faltung --device cuda": partial(ours, "cuda"),
                "faltung --device cpu": partial(ours, "cpu"),
                "faltung, in a running Python": in_python,
                "torchvision, in a running Python": torchvision,
            }
        print(f"\n{count} x {width}x{height}\n")
        with tempfile.TemporaryDirectory() as folder:
            (inputs := Path(folder, "in")).mkdir()
            make_inputs(inputs, count, height, width)
            worked &= compare(contenders, inputs, args.rounds)
    return 0 if worked else 1


if __name__ == "__main__":
    sys.exit(main())
