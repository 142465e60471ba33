"""Reading and writing picture files."""

import os

import numpy as np

from faltung._libraries import to_numpy
from faltung._native import read_file, write_file
from faltung._options import Array


def imread(
    path: str | os.PathLike[str],
    device: str | None = None,
    *,
    page: int | None = None,
    max_pixels: int | None = None,
) -> Array:
    """Reads a JPEG, PNG, PNM, TIFF, WebP, FITS or .npy file, upright and at its own depth.

    The array is `(height, width)` for grey and `(height, width, channels)` otherwise, in the order
    RGBA or CMYK. Several pages add a first dimension.

    Args:
        path: The content decides the format, whatever the name.
        device: Files are decoded on the CPU, so this can only be "cpu".
        page: Reads this page alone, counted from 0.
        max_pixels: The limit on a page's size, 2,000,000,000 by default.
    """
    if device not in (None, "cpu"):
        raise ValueError(f"files are decoded on the CPU, not on {device!r}")
    return read_file(path, page, max_pixels)


def imwrite(
    path: str | os.PathLike[str],
    image: Array,
    *,
    quality: int | None = None,
    compress: bool = False,
) -> None:
    """Writes an array in the format of the path's extension, wholly or not at all.

    Nothing is converted: an array that the format cannot hold is an error.

    Args:
        path: An existing file is replaced.
        image: Beyond two dimensions, a last one of 1 to 4 is grey, grey and alpha, RGB or RGBA.
            Dimensions before the rows count pages.
        quality: For JPEG, from 1 to 100; 90 by default.
        compress: For TIFF, whether to use Deflate.
    """
    array = to_numpy(image, "image")
    write_file(
        path, np.require(array, array.dtype.newbyteorder("="), ["C", "A"]), quality, compress
    )
