"""The definition of a filter, in plain NumPy, and inputs for the tests."""

import numpy as np

BORDERS = {
    "constant": "constant",
    "nearest": "edge",
    "symmetric": "symmetric",
    "reflect101": "reflect",
    "wrap": "wrap",
}


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def correlate(
    x, kernel, *, mode="same", border=None, cval=0, anchor=None, stride=1, dilation=1, axes=(0, 1)
):
    """Unrounded, in float64 or complex128. The weights are not conjugated."""
    x, kernel = np.moveaxis(np.asarray(x), axes, (0, 1)), np.asarray(kernel)
    x = x.astype(np.result_type(x, kernel, cval, np.float64))
    border = border or ("symmetric" if mode == "same" else "constant")
    (dy, dx), (sy, sx) = pair(dilation), pair(stride)
    for axis, taps in enumerate(kernel.shape):
        step, name = (dy, dx)[axis], pair(border)[axis]
        reach = (taps - 1) * step
        before = (taps // 2 if anchor is None else pair(anchor)[axis]) * step
        named = {"same": (before, reach - before), "valid": (0, 0), "full": (reach, reach)}
        widths = [(0, 0)] * x.ndim
        widths[axis] = named[mode] if isinstance(mode, str) else mode[axis]
        constant = {"constant_values": cval} if name == "constant" else {}
        x = np.pad(x, widths, BORDERS[name], **constant)
    height = x.shape[0] - (kernel.shape[0] - 1) * dy
    width = x.shape[1] - (kernel.shape[1] - 1) * dx
    total = sum(
        weight * x[i * dy : i * dy + height : sy, j * dx : j * dx + width : sx]
        for (i, j), weight in np.ndenumerate(kernel)
    )
    return np.moveaxis(total, (0, 1), axes)


def image(shape, dtype=np.float32, seed=0):
    """Values from 0 to 100, which every type holds."""
    return (np.random.default_rng(seed).random(shape) * 100).astype(dtype)


KERNEL = np.random.default_rng(1).random((3, 4)) / 6
"""Even, lopsided and not separable."""


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def assert_close(actual, exact):
    """Within the accuracy contract, for `image` under a kernel that sums to about 1."""
    actual = np.asarray(actual)
    assert actual.shape == exact.shape
    if actual.dtype.kind in "iu":
        tolerance = 0.56
    else:
        tolerance = 100 * {16: 1e-3, 32: 1e-5}.get(np.finfo(actual.dtype).bits, 1e-13)
    np.testing.assert_allclose(actual, exact, rtol=0, atol=tolerance)
