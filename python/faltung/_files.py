"""Reading and writing picture files."""

import os

import numpy as np

from faltung._libraries import library_of, to_numpy
from faltung._native import CudaArray, read_file, write_file, write_jpeg_from_gpu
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
        device: "cuda" or "cuda:N" gives a `GpuArray`, into which nvJPEG decodes a JPEG file where
            it can. The default, "cpu", gives a NumPy array.
        page: Reads this page alone, counted from 0.
        max_pixels: The limit on a page's size, 2,000,000,000 by default.
    """
    return read_file(path, "cpu" if device is None else str(device), page, max_pixels)


def imwrite(
    path: str | os.PathLike[str],
    image: Array,
    *,
    quality: int | None = None,
    compress: bool = False,
) -> None:
    """Writes an array in the format of the path's extension, wholly or not at all.

    Nothing is converted: an array that the format cannot hold is an error. One in GPU memory is
    encoded there if the file is a JPEG and nvJPEG is installed.

    Args:
        path: An existing file is replaced.
        image: Beyond two dimensions, a last one of 1 to 4 is grey, grey and alpha, RGB or RGBA.
            Dimensions before the rows count pages.
        quality: For JPEG, from 1 to 100; 90 by default.
        compress: For TIFF, whether to use Deflate.
    """
    library = library_of(image)
    if library is not None and library.on_gpu(image) and library.type_of(image) == "uint8":
        source, stream = CudaArray(library.export(image)), library.stream(image).handle
        if write_jpeg_from_gpu(path, source, stream, quality, compress):
            return
    array = to_numpy(image, "image")
    write_file(
        path, np.require(array, array.dtype.newbyteorder("="), ["C", "A"]), quality, compress
    )
