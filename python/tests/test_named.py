"""The named filters, against their definitions."""

import numpy as np
import pytest

import faltung

IMAGE = np.random.default_rng(1).integers(0, 256, (23, 31), np.uint8)
REAL = IMAGE.astype(np.float64)


def test_sobel_is_signed_along_a_direction_and_a_length_without_one() -> None:
    down = faltung.correlate(REAL, [[-1, -2, -1], [0, 0, 0], [1, 2, 1]], border="wrap")
    across = faltung.sobel(IMAGE.T, "y", border="wrap").T
    np.testing.assert_array_equal(faltung.sobel(IMAGE, "x", border="wrap"), across)
    length = faltung.sobel(IMAGE, border="wrap")
    assert length.dtype == across.dtype == np.float32
    np.testing.assert_allclose(length, np.hypot(down, across), rtol=1e-6)
    out = np.empty_like(IMAGE)
    assert faltung.sobel(IMAGE, border="wrap", out=out) is out
    np.testing.assert_array_equal(out, np.minimum(length, 255).round())


def test_a_derivative_keeps_a_float_type_and_obeys_a_named_one() -> None:
    assert faltung.laplace(REAL).dtype == faltung.sobel(REAL).dtype == np.float64
    np.testing.assert_array_equal(faltung.laplace(IMAGE, dtype="int16"), faltung.laplace(REAL))


def test_the_laplacian_of_a_gaussian_sees_curvature_and_no_level() -> None:
    y, x = np.mgrid[:40, :40].astype(np.float64)
    curvature = faltung.laplacian_of_gaussian(1e6 + x * x + 2 * y * y, 2, mode="valid")
    np.testing.assert_allclose(curvature, 6, rtol=5e-3)


def test_unsharp_adds_the_difference_from_a_blur() -> None:
    expected = REAL + 0.5 * (REAL - faltung.gaussian(REAL, (1, 2)))
    np.testing.assert_allclose(faltung.unsharp(REAL, (1, 2), 0.5), expected, atol=1e-10)


def test_a_disk_is_round_and_sums_to_one() -> None:
    y, x = np.mgrid[-5:6, -5:6]
    inside = x * x + y * y <= 25
    np.testing.assert_allclose(faltung.disk([[1.0]], 5, mode="full"), inside / 81, atol=1e-13)


def test_bad_sizes_are_refused() -> None:
    for radius in -1, np.nan, 1e5, 1e300:
        with pytest.raises(ValueError, match=r"radius|limit"):
            faltung.disk(IMAGE, radius)
    with pytest.raises(ValueError, match="sigma"):
        faltung.laplacian_of_gaussian(IMAGE, 0)
