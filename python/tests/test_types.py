"""Every NumPy type, whether the engine has it or not."""

import numpy as np
import pytest
from scipy import ndimage

import faltung
import oracle
from oracle import KERNEL, assert_close, image

NUMBERS = [np.dtype(code) for code in "bBhHiIqQefdgFDG"]
SWAPPED = [np.dtype(code).newbyteorder() for code in "HiqefD"]


@pytest.mark.parametrize("dtype", NUMBERS + SWAPPED, ids=str)
def test_the_type_is_kept(dtype):
    x = image((7, 8), dtype)
    result = faltung.correlate(x, KERNEL, border="constant", cval=20)
    assert result.dtype == dtype.newbyteorder("=")
    assert_close(result, oracle.correlate(x, KERNEL, border="constant", cval=20))


@pytest.mark.parametrize("dtype", NUMBERS + SWAPPED, ids=str)
def test_any_result_type(dtype):
    x = image((7, 8), np.uint8)
    for options in {"dtype": dtype}, {"out": np.empty((7, 8), dtype)}:
        result = faltung.correlate(x, KERNEL, **options)
        assert result.dtype == dtype
        assert_close(result, oracle.correlate(x, KERNEL))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_unaligned_fields(dtype):
    records = np.zeros((6, 7), [("flag", "u1"), ("value", dtype), ("result", dtype)])
    x = records["value"]
    x[...] = image((6, 7))
    assert not x.flags.aligned
    assert_close(faltung.correlate(x, KERNEL, out=records["result"]), oracle.correlate(x, KERNEL))
    np.testing.assert_array_equal(faltung.pad(x, ((1, 1), (1, 1))), np.pad(x, 1))


def test_bool_rounds_and_saturates():
    x = np.array([[0, 1, 1, 0, 1, 0, 0]], bool)
    assert faltung.box(x, (1, 3)).tolist() == [[False, True, True, True, False, False, False]]
    assert faltung.correlate(x, [[1, 1, 1]], dtype=int).tolist() == [[1, 2, 2, 2, 1, 1, 0]]
    assert faltung.correlate(x, [[-1]]).sum() == 0


def test_wide_integers_are_exact_below_two_to_the_53():
    x = np.random.default_rng(0).integers(-(2**44), 2**44, (12, 12))
    kernel = np.outer([3, 7, 11], [5, 9, 1])
    expected = sum(w * x[i : i + 10, j : j + 10] for (i, j), w in np.ndenumerate(kernel))
    np.testing.assert_array_equal(faltung.correlate(x, kernel, mode="valid"), expected)


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint64])
def test_wide_integers_saturate(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[low, 5, high]], dtype)
    assert faltung.correlate(x, [[2]]).tolist() == [[low, 10, high]]
    assert faltung.correlate(x, [[-0.5]])[0, 1] == max(low, -2)
    assert faltung.correlate(np.array([[np.nan, np.inf]]), [[1]], dtype=dtype).tolist() == [
        [0, high]
    ]


def test_complex_agrees_with_scipy():
    x = image((8, 9), float) + 1j * image((8, 9), float, seed=1)
    kernel = KERNEL + 1j * KERNEL[::-1]
    for data in x, x.real:
        for ours, theirs in (
            (faltung.correlate, ndimage.correlate),
            (faltung.convolve, ndimage.convolve),
        ):
            expected = theirs(data.astype(complex), kernel, mode="constant", cval=2 - 3j)
            assert_close(ours(data, kernel, border="constant", cval=2 - 3j), expected)
    column, row = kernel[:, 0], kernel[0]
    assert_close(faltung.separable(x, column, row), ndimage.correlate(x, np.outer(column, row)))


def test_an_infinity_stays_in_its_part():
    result = faltung.box(np.array([[complex(1, np.inf)]]), 2)
    assert result.item() == complex(1, np.inf)


@pytest.mark.parametrize("dtype", NUMBERS + SWAPPED, ids=str)
def test_pad_keeps_every_bit(dtype):
    size = dtype.itemsize
    bits = np.random.default_rng(0).integers(0, 256, (40, 50, size), np.uint8)
    x = bits.view(dtype)[..., 0]
    padded = faltung.pad(x, ((1, 2), (3, 0)), ("constant", "wrap"), cval=7)
    assert padded.dtype == dtype
    assert (padded[[0, -1]] == 7).all()
    inside = padded[1:-2, :, None].view(np.uint8)
    np.testing.assert_array_equal(inside, np.pad(bits, ((0, 0), (3, 0), (0, 0)), "wrap"))


@pytest.mark.parametrize(
    ("dtype", "cval", "expected"),
    [
        ("i8", 2**62 + 1, 2**62 + 1),
        ("u8", np.uint64(2**64 - 1), 2**64 - 1),
        ("u8", -1, 0),
        ("i8", 2.5, 2),
        ("?", 1, True),
        ("c8", 1 - 2j, 1 - 2j),
    ],
)
def test_pad_stores_cval_exactly(dtype, cval, expected):
    assert (
        faltung.pad(np.zeros((1, 1), dtype), ((1, 0), (0, 0)), cval=cval)[0, 0].item() == expected
    )
