"""The manual's Python blocks and commands run as written. Its Rust blocks are doctests."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import faltung
from oracle import image

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HAS_GPU = any(name.startswith("cuda") for name in faltung.devices())
CARGO_RUN = "cargo run --release -- "


def fenced(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def python_blocks(page):
    return [block for block in fenced(page, "python") if HAS_GPU or "cuda" not in block]


def commands(page):
    """Those that need no compiler and no download."""
    indented = re.findall(r"^    (\S.*)", page.read_text(), re.MULTILINE)
    lines = "".join(fenced(page, "sh")).replace("\\\n", "").splitlines() + indented
    lines = [line.replace(CARGO_RUN, "faltung ") for line in lines if HAS_GPU or "cuda" not in line]
    return [line for line in lines if re.match(r"(.*\| )?faltung |python -c ", line)]


def pages_with(snippets):
    return pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)


def make_model(name):
    weights = {"layer1.0.conv1.weight": image((8, 8, 3, 3))}
    pytest.importorskip("safetensors.numpy").save_file(weights, name)


def make_mosaic(name):
    pytest.importorskip("zarr")
    pytest.importorskip("dask.array").from_array(image((90, 90)), 50).to_zarr(name)


def make_folder(name):
    Path(name).mkdir()
    shutil.copy(ROOT / "rocket.jpg", name)


def make_picture(name):
    faltung.imwrite(name, image((30, 40)).astype(np.uint8))


# How to make each file that a page takes the reader to have.
FILES = {
    "rocket.jpg": lambda name: shutil.copy(ROOT / name, name),
    "add.ptx": lambda name: shutil.copy(ROOT / "docs" / name, name),
    "model.safetensors": make_model,
    "mosaic.zarr": make_mosaic,
    "holiday/": make_folder,
    "extra.png": make_picture,
    "scan.png": make_picture,
    "unit-range.tif": lambda name: faltung.imwrite(name, image((30, 40)) / 255),
    "psf.csv": lambda name: Path(name).write_text("0,1,0\n1,4,1\n0,1,0\n"),
}


def make_files(snippets):
    for name, make in FILES.items():
        if any(name in snippet for snippet in snippets):
            make(name)


@pages_with(python_blocks)
def test_python_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_files(python_blocks(page))
    names = {"__name__": "__main__"}
    try:
        for block in python_blocks(page):
            exec(block, names)
    finally:
        if "client" in names:
            names["client"].shutdown()


@pytest.mark.skipif(not shutil.which("faltung"), reason="the command is not on the path")
@pages_with(commands)
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_files(commands(page))
    for command in commands(page):
        subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
