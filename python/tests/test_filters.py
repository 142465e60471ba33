"""What each function and option means."""

import inspect

import numpy as np
import pytest
from scipy import ndimage, signal

import faltung
import oracle
from oracle import KERNEL, assert_close, image


@pytest.mark.parametrize("device", [None, "auto"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "valid"},
        {"mode": "full", "cval": 7.5},
        {"mode": ((1, 4), (0, 2)), "border": "wrap"},
        {"border": ("nearest", "wrap"), "anchor": (2, 0)},
        {"border": "reflect101", "stride": (2, 3)},
        {"border": "constant", "cval": np.float32(-3), "dilation": (3, 2)},
    ],
    ids=str,
)
def test_options(options, device):
    x = image((13, 17))
    result = faltung.correlate(x, KERNEL, device=device, **options)
    assert type(result) is np.ndarray
    assert_close(result, oracle.correlate(x, KERNEL, **options))


def test_agrees_with_scipy():
    x = image((20, 23), np.float64)
    assert_close(faltung.correlate(x, KERNEL), ndimage.correlate(x, KERNEL))
    assert_close(faltung.convolve(x, KERNEL), ndimage.convolve(x, KERNEL))
    assert_close(faltung.convolve(x, KERNEL, mode="full"), signal.convolve2d(x, KERNEL))
    assert_close(faltung.gaussian(x, (1.5, 0)), ndimage.gaussian_filter(x, (1.5, 0)))
    assert_close(faltung.gaussian(x, 3, radius=2), ndimage.gaussian_filter(x, 3, radius=2))
    assert_close(faltung.box(x, (4, 7)), ndimage.uniform_filter(x, (4, 7)))


def test_separable_is_the_outer_product():
    x, column, row = image((9, 11)), KERNEL[:, 0] * 4, KERNEL[1] * 3
    assert_close(faltung.separable(x, column, row), oracle.correlate(x, np.outer(column, row)))


@pytest.mark.parametrize(("border", "numpy_mode"), oracle.BORDERS.items())
def test_pad_agrees_with_numpy(border, numpy_mode):
    x, padding = image((3, 4), np.int32), ((7, 0), (2, 9))
    np.testing.assert_array_equal(faltung.pad(x, padding, border), np.pad(x, padding, numpy_mode))


@pytest.mark.parametrize(
    "kernel",
    [
        [[1, 0, 2], [0, 3, 1]],
        np.array([[1, 0, 2], [0, 3, 1]], ">i8"),
        np.array([[1, 0, 2], [0, 3, 1]], np.float16),
        np.array([[1, 2], [3, 0], [0, 1]], np.uint8)[::-1, ::-1].T,
    ],
)
def test_kernels_as_they_come(kernel):
    x = image((5, 6), np.int16)
    np.testing.assert_array_equal(faltung.correlate(x, kernel), oracle.correlate(x, kernel))


def test_pairs_as_they_come():
    x = image((9, 9))
    for size in [3, 5], np.array([3, 5]), (np.int8(3), np.uint64(5)):
        np.testing.assert_array_equal(faltung.box(x, size), faltung.box(x, (3, 5)))


def test_the_result_type_is_dtype_or_that_of_out():
    x, ones = np.full((3, 3), 200, np.uint8), np.ones((3, 3))
    assert faltung.correlate(x, ones, mode="valid").item() == 255
    assert faltung.correlate(x, ones, mode="valid", dtype="int32").item() == 1800
    assert faltung.correlate(x, ones, mode="valid", out=np.zeros((1, 1))).item() == 1800


def test_last_plan_shows_the_method():
    x = image((64, 64))
    for method in "direct", "separable", "box", "direct":
        faltung.correlate(x, np.ones((9, 9)), method=method)
        assert f"{method}," in faltung.last_plan()


def test_a_reused_plan_belongs_to_the_same_call():
    x, kernel = image((6, 6)), KERNEL.copy()
    for _ in range(40):
        kernel[1, 1] += 0.01
        assert_close(faltung.correlate(x, kernel), oracle.correlate(x, kernel))
    for cval in 0.0, -0.0, np.nan, 1.0:
        corner = faltung.pad(x, ((1, 0), (1, 0)), cval=cval)[0, 0]
        assert corner.tobytes() == np.float32(cval).tobytes()


def test_help_shows_the_options():
    parameters = inspect.signature(faltung.box).parameters
    assert list(parameters)[:4] == ["x", "size", "mode", "border"]
    defaults = {name: p.default for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}
    x = image((5, 5))
    np.testing.assert_array_equal(faltung.box(x, 3, **defaults), faltung.box(x, 3))


@pytest.mark.parametrize("device", ["cpu", "vm"])
@pytest.mark.parametrize("method", ["direct", "separable", "box", "fft"])
def test_missing_pixels_are_interpolated(device, method):
    x = np.array([[1, np.nan, 4, 7, np.nan, np.nan, np.nan]], np.float32)
    result = faltung.correlate(x, [[2, 2, 2]], nan="interpolate", method=method, device=device)
    np.testing.assert_allclose(result, [[6, 15, 33, 33, 42, np.nan, np.nan]], 1e-5)
    with pytest.raises(ValueError, match="sums to zero"):
        faltung.correlate(x, [[1, -1]], nan="interpolate", device=device)


def test_a_kernel_that_was_changed_in_place_is_read_again():
    x, kernel = np.ones((3, 3)), np.ones((3, 40))
    for expected in 120, 121, 122:
        for view in kernel, kernel[:, ::-1], kernel.T:
            assert faltung.correlate(x, view)[0, 0] == pytest.approx(expected)
        kernel[-1, -1] += 1


def test_a_repeated_call_sees_every_change() -> None:
    """Such a call skips reading its arguments, so whatever can change in place is compared."""
    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    out = np.empty_like(x)
    for weights in (np.ones((1, 3), np.float32), np.ones((1, 3), np.int64), [[1, 1, 1]]):
        border = ["wrap", "wrap"]
        for _ in range(2):
            assert faltung.correlate(x, weights, border=border, out=out)[0, 0] == 6
        weights[0][0] = 2
        assert faltung.correlate(x, weights, border=border, out=out)[0, 0] == 11
        assert faltung.convolve(x, weights, border=border, out=out)[0, 0] == 7
        border[1] = "nearest"
        assert faltung.convolve(x, weights, border=border, out=out)[0, 0] == 2

    expected = faltung.box(x, 3, out=out).copy()
    with pytest.raises(TypeError):
        faltung.box(x, 3.0, out=out)
    out[...] = x
    np.testing.assert_array_equal(faltung.box(out, 3, out=out), expected)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        faltung.box(x, 3, out=out)
    assert faltung.box(x, 3) is not faltung.box(x, 3)
