"""Draws the manual's pictures of results with faltung. Run it from the repository's root."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import faltung

GAP, CAPTION = 8, 30
ROWS_COLUMNS = (0, 1)


def side_by_side(panels: dict[str, NDArray[np.uint8]]) -> Image.Image:
    """Pictures of one size, each above its name."""
    height, width, _ = next(iter(panels.values())).shape
    sheet = Image.new("RGB", (len(panels) * (width + GAP) - GAP, height + CAPTION), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for number, (name, panel) in enumerate(panels.items()):
        left = number * (width + GAP)
        sheet.paste(Image.fromarray(panel), (left, 0))
        pen.text((left + width / 2, height + CAPTION / 2), name, "black", font, anchor="mm")
    return sheet


def halved(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return faltung.box(picture, 2, mode="valid", stride=2, axes=ROWS_COLUMNS)


photo = faltung.imread("rocket.jpg")
results = {
    "rocket.jpg": photo,
    "--gaussian 8": faltung.gaussian(photo, 8, axes=ROWS_COLUMNS),
    "--sobel --dtype u8": faltung.sobel(photo, dtype="uint8", axes=ROWS_COLUMNS),
}
sheet = side_by_side({name: halved(result) for name, result in results.items()})
sheet.save("docs/before-after.jpg", quality=88)

# Few pixels, so that one can see whether a border repeats the outermost.
ZOOM, MARGIN = 9, 7
rows, columns = np.indices((7, 7))
tile = np.dstack([100 + 25 * columns, 130 + 20 * rows, 250 - 24 * columns]).astype(np.uint8)
tile[1:6, 1] = tile[1, 1:4] = tile[3, 2] = 25
tile[4, 6] = 220, 0, 0
borders = {}
for border in "constant", "nearest", "symmetric", "reflect101", "wrap":
    padded = faltung.pad(tile, ((MARGIN, MARGIN),) * 2, border, cval=200, axes=ROWS_COLUMNS)
    panel = Image.fromarray(padded.repeat(ZOOM, 0).repeat(ZOOM, 1))
    near, far = MARGIN * ZOOM - 1, (MARGIN + len(tile)) * ZOOM
    ImageDraw.Draw(panel).rectangle((near, near, far, far), outline="white", width=2)
    borders[border] = np.asarray(panel)
side_by_side(borders).save("docs/borders.png", optimize=True)
