"""2-D convolution with kernels of any size, on the CPU or an NVIDIA GPU.

>>> import faltung, numpy as np
>>> photo = np.full((480, 640, 3), 200, np.uint8)
>>> faltung.gaussian(photo, 8, axes=(0, 1))[0, 0]
array([200, 200, 200], dtype=uint8)
>>> "separable" in faltung.last_plan()
True
"""

from faltung import ndimage, signal, vm
from faltung._files import imread, imwrite
from faltung._filters import box, convolve, correlate, gaussian, pad, separable
from faltung._layer import Conv2d
from faltung._named import disk, laplace, laplacian_of_gaussian, sobel, unsharp
from faltung._native import GpuArray, __version__, devices, get_threads, last_plan, set_threads

__all__ = [
    "Conv2d",
    "GpuArray",
    "__version__",
    "box",
    "convolve",
    "correlate",
    "devices",
    "disk",
    "gaussian",
    "get_threads",
    "imread",
    "imwrite",
    "laplace",
    "laplacian_of_gaussian",
    "last_plan",
    "ndimage",
    "pad",
    "separable",
    "set_threads",
    "signal",
    "sobel",
    "unsharp",
    "vm",
]
