"""The public filters. Each says how its kernel is made, and leaves unusual arrays to `apply`."""

from typing import Unpack

from faltung import _weights
from faltung._dispatch import apply
from faltung._native import Kernel, filter_made
from faltung._options import Array, Border, Options, Padding, shows_options


@shows_options
def correlate(x: Array, kernel: Array, **options: Unpack[Options]) -> Array:
    """Correlates an image with a 2-D kernel: `out[i] = Σ w[j] · x[i + j − anchor]`.

    The result is the same kind of array as `x`, on the same device. Integer results are rounded to
    nearest and saturate. Complex weights are conjugated, as in NumPy and SciPy. An option given
    as a pair holds for the two axes, rows first.

    Args:
        x: A NumPy, PyTorch, CuPy, JAX or other DLPack array, or nested lists.
        kernel: Finite weights, of any size.
        mode: "same", "valid", "full", or the padding `((top, bottom), (left, right))`.
        border: What lies outside the image: "constant", "nearest", "symmetric", "reflect101" or
            "wrap". The default is "symmetric" in mode "same" and "constant" otherwise.
        cval: The value of the constant border.
        anchor: The tap that lies on the output's own pixel in mode "same"; `size // 2` by default.
        stride: Keeps every n-th output, starting with the first.
        dilation: Spreads the taps n pixels apart.
        axes: The two image axes. Required beyond two dimensions.
        nan: "propagate": a NaN changes the outputs that read it through a non-zero tap.
            "interpolate": NaNs are left out, and the other weights rescaled to the same sum.
        dtype: The type of the result; by default that of `out`, or else that of `x`.
        out: Where to put the result. It may overlap `x`, or be `x`.
        method: "auto", "direct", "separable", "box", "lowrank" or "fft". One that cannot serve
            the kernel is an error.
        device: "cpu", "cuda", "cuda:N", "vm" or "auto". By default, where the data is.

    >>> correlate([[0, 0, 1, 0, 0]], [[1, 2]])
    array([[0, 0, 2, 1, 0]])
    >>> correlate([[1, 2, 3, 4]], [[1, 1]], mode="valid", stride=2)
    array([[3, 7]])
    """
    return filter_made(x, _weights.dense, (kernel, False), options, apply)


@shows_options
def convolve(x: Array, kernel: Array, **options: Unpack[Options]) -> Array:
    """Convolves an image with a 2-D kernel: `out[i] = Σ w[j] · x[i − j + anchor]`.

    The options are those of `correlate`.

    >>> convolve([[0, 0, 1, 0, 0]], [[1, 2]])
    array([[0, 1, 2, 0, 0]])
    >>> convolve([[1, 2, 3]], [[1, 10]], mode="full")
    array([[ 1, 12, 23, 30]])
    """
    return filter_made(x, _weights.dense, (kernel, True), options, apply)


@shows_options
def separable(x: Array, column: Array, row: Array, **options: Unpack[Options]) -> Array:
    """Correlates with `column` down the image and with `row` across it, and rounds once.

    The options are those of `correlate`.

    >>> separable([[0, 1, 4, 9]], [1, 2, 1], [-1, 0, 1], border="nearest")
    array([[ 4, 16, 32, 20]])
    """
    return filter_made(x, _weights.separable, (column, row), options, apply)


@shows_options
def gaussian(
    x: Array,
    sigma: float | tuple[float, float],
    *,
    radius: int | tuple[int, int] | None = None,
    **options: Unpack[Options],
) -> Array:
    """Blurs with a Gaussian that sums to 1 and ends at `radius`, by default `int(4σ + 0.5)`.

    A σ of 0 leaves its axis alone. The options are those of `correlate`.

    >>> gaussian([[0, 0, 0, 1000, 0, 0, 0]], (0, 1))
    array([[  5,  54, 242, 399, 242,  54,   5]])
    """
    return filter_made(x, Kernel.gaussian, (sigma, radius), options, apply)


@shows_options
def box(x: Array, size: int | tuple[int, int], **options: Unpack[Options]) -> Array:
    """Takes the mean over a window, at a cost that does not depend on its size.

    The options are those of `correlate`.

    >>> box([[0, 0, 9, 0, 0]], (1, 3))
    array([[0, 3, 3, 3, 0]])
    """
    return filter_made(x, Kernel.box_mean, (size,), options, apply)


def pad(
    x: Array,
    padding: Padding,
    border: Border | tuple[Border, Border] = "constant",
    cval: complex = 0,
    axes: tuple[int, int] | None = None,
    device: str | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Surrounds an image with `((top, bottom), (left, right))` of border, and keeps every bit.

    The other arguments are those of `correlate`.

    >>> pad([[1, 2, 3]], ((0, 0), (2, 1)), "wrap")
    array([[2, 3, 1, 2, 3, 1]])
    """
    if isinstance(padding, str):
        raise TypeError(f"padding must be ((top, bottom), (left, right)), not {padding!r}")
    options = Options(mode=padding, border=border, cval=cval, axes=axes, device=device, out=out)
    return apply(x, _weights.COPY, options)
