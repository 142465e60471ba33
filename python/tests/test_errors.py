"""Bad arguments name their cause and leave `out` alone."""

import numpy as np
import pytest

import faltung

X = np.ones((4, 5), np.float32)
ONES = np.ones((3, 3))
MASKED = np.ma.masked_equal(X, 0)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "circular"}, ValueError, "same, valid, full"),
        ({"mode": (1, 2)}, TypeError, "top, bottom"),
        ({"mode": ((1, -1), (0, 0))}, ValueError, "negative"),
        ({"mode": ((2**50, 0), (0, 0))}, ValueError, "overflows"),
        ({"mode": "valid", "anchor": 0}, ValueError, "anchor"),
        ({"mode": "valid", "dilation": 2}, ValueError, "3x3.*4x5"),
        ({"border": "reflect"}, ValueError, "symmetric.*reflect101"),
        ({"border": 3}, TypeError, "border must be a string"),
        ({"stride": 0}, ValueError, "stride"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"stride": (1, 1, 1)}, ValueError, "pair"),
        ({"dilation": 10**30}, ValueError, "too large"),
        ({"anchor": 3}, ValueError, "outside"),
        ({"cval": "1"}, TypeError, "cval"),
        ({"cval": 10**400}, ValueError, "cval"),
        ({"cval": np.complex64(1j)}, TypeError, "imaginary"),
        ({"axes": (0, -2)}, ValueError, "different axes"),
        ({"axes": (0, 2)}, ValueError, "different axes"),
        ({"axes": 0}, TypeError, "pair"),
        ({"nan": "omit"}, ValueError, "propagate"),
        ({"dtype": "u1"}, ValueError, "out holds float64"),
        ({"dtype": "number"}, TypeError, "number"),
        ({"method": "magic"}, ValueError, "method"),
        ({"device": "tpu"}, ValueError, "device"),
        ({"boundary": "wrap"}, TypeError, "boundary"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_options(options, error, message, dtype):
    out = np.full(X.shape, 7.0)
    with pytest.raises(error, match=message):
        faltung.correlate(X.astype(dtype), ONES, out=out, **options)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: faltung.box(np.ones((4, 4, 3)), 3), ValueError, r"\(0, 1\).*\(-2, -1\)"),
        (lambda: faltung.box(np.ones(4), 3), ValueError, "two axes"),
        (lambda: faltung.box(None, 3), TypeError, "numbers"),
        (lambda: faltung.box([["a"]], 3), TypeError, "numbers"),
        (lambda: faltung.box(MASKED, 3), TypeError, "mask"),
        (lambda: faltung.box(list(MASKED), 3), TypeError, "mask"),
        (lambda: faltung.box(X, 3, out=MASKED), TypeError, "mask"),
        (lambda: faltung.correlate(X, MASKED), TypeError, "mask"),
        (lambda: faltung.box(X, 0), ValueError, "empty"),
        (lambda: faltung.box(X, 2**40), ValueError, "limit"),
        (lambda: faltung.box(X, 3, out=X.tolist()), TypeError, "out must be an array"),
        (lambda: faltung.box(X + 1j, 3, dtype=float), TypeError, "imaginary"),
        (lambda: faltung.box(X + 1j, 3, nan="interpolate"), TypeError, "real image"),
        (lambda: faltung.gaussian(X, -1), ValueError, "sigma"),
        (lambda: faltung.gaussian(X, np.nan), ValueError, "sigma"),
        (lambda: faltung.gaussian(X, "1"), TypeError, "sigma"),
        (lambda: faltung.correlate(X, [[]]), ValueError, "empty"),
        (lambda: faltung.correlate(X, [1, 2]), ValueError, "2-D"),
        (lambda: faltung.correlate(X, [[np.inf]]), ValueError, "finite"),
        (lambda: faltung.correlate(X, [["1"]]), TypeError, "numbers"),
        (lambda: faltung.correlate(X, np.eye(3), method="box"), ValueError, "cannot serve"),
        (lambda: faltung.separable(X, ONES, [1]), ValueError, "1-D"),
        (lambda: faltung.pad(X, "same"), TypeError, "padding"),
        (lambda: faltung.pad(X, ((2**39, 0), (2**39, 0))), ValueError, "overflows"),
        (lambda: faltung.pad(X, ((2**29, 0), (2**29, 0))), MemoryError, "allocate"),
        (lambda: faltung.set_threads(-1), ValueError, "negative"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_bad_outputs(dtype):
    out = np.zeros(X.shape, dtype)
    with pytest.raises(ValueError, match="out has shape"):
        faltung.box(X, 3, out=out.T)
    with pytest.raises(ValueError, match="overlaps itself"):
        faltung.box(X, 3, out=np.lib.stride_tricks.as_strided(out, strides=(0, out.itemsize)))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        faltung.box(X, 3, out=out)


def test_a_missing_gpu():
    with pytest.raises((RuntimeError, ValueError), match=r"GPU|CUDA|driver"):
        faltung.box(X, 3, device="cuda:99")
