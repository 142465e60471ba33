"""`faltung.ndimage` and `faltung.signal` against SciPy's tests, and against SciPy itself."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from faltung import ndimage, signal
from oracle import image

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
SIGNAL_TESTS = [
    "TestConvolve2d",
    "TestCorrelate2d",
    "TestFFTConvolve",
    "TestOAConvolve",
    "TestAllFreqConvolves",
    "test_convolve_longdtype_input",
]


def test_scipys_own_tests_pass(tmp_path):
    tests = [f"scipy.signal.tests.test_signaltools::{name}" for name in SIGNAL_TESTS]
    # docs/scipy.md shows how to run the slow ones too.
    options = ["-q", "-p", "scipy_swap", "-p", "no:cacheprovider", "-m", "not slow and not xslow"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *tests]
    paths = [Path(__file__).parent, Path(ndimage.__file__).parents[1]]
    run = subprocess.run(
        [*command, "scipy.ndimage.tests.test_filters"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 2900


@pytest.mark.parametrize(("ours", "theirs"), [(ndimage, scipy.ndimage), (signal, scipy.signal)])
def test_signatures(ours, theirs):
    def described(module, name):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters if p.kind != p.VAR_KEYWORD]

    for name in ours.__all__:
        expected = described(theirs, name)
        assert described(ours, name)[: len(expected)] == expected


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def random_array(rng, shape):
    values = rng.normal(size=shape)
    return values + 1j * rng.normal(size=shape) if rng.random() < 0.2 else values


@pytest.mark.parametrize("seed", range(60))
def test_ndimage_agrees_in_any_number_of_dimensions(seed):
    rng = np.random.default_rng(seed)
    ndim = seed % 4 + 1
    x = random_array(rng, rng.integers(3, 8, ndim)).transpose(rng.permutation(ndim))
    axes = rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist()
    n, axis, cval = len(axes), axes[0] - ndim, rng.choice([0, 2.5])
    mode, modes = str(rng.choice(MODES)), rng.choice(MODES, ndim).tolist()
    modes = modes if seed % 3 else ["constant"] * ndim
    sizes, sigmas = rng.integers(1, 6, n), rng.choice([0, 0.7, 1.2], n)
    origins = rng.integers(0, sizes) - sizes // 2
    taps = random_array(rng, sizes[0])
    sides = np.where(rng.permutation(n) < 2, sizes, 1)
    shifts = (rng.integers(0, sides) - sides // 2)[
        np.argsort(np.argsort(axes)) if n < ndim else ...
    ]
    table = random_array(rng, sides)
    calls = [
        ("correlate", (table, None, mode, cval, shifts), {"axes": axes}),
        ("convolve", (table, None, mode, cval, shifts), {"axes": axes}),
        ("correlate1d", (taps, axis, None, mode, cval, origins[0]), {}),
        ("convolve1d", (taps, axis, None, mode, cval, origins[0]), {}),
        ("gaussian_filter", (sigmas, rng.integers(0, 4, n), None, modes[:n], cval), {"axes": axes}),
        ("gaussian_filter1d", (1.1, axis, seed % 5, None, mode, cval, 3), {}),
        ("gaussian_laplace", (sigmas, None, modes[:n], cval), {"axes": axes}),
        ("gaussian_laplace", (0.8, None, mode, cval), {"radius": 2}),
        ("uniform_filter", (sizes, None, modes[:n], cval, origins), {"axes": axes}),
        ("uniform_filter1d", (sizes[0], axis, None, mode, cval, origins[0]), {}),
        ("sobel", (axis, None, modes, cval), {}),
        ("prewitt", (axis, None, modes, cval), {}),
        ("laplace", (None, modes[:n], cval), {"axes": axes}),
    ]
    for name, arguments, keywords in calls:
        expected = getattr(scipy.ndimage, name)(x, *arguments, **keywords)
        assert_same(getattr(ndimage, name)(x, *arguments, **keywords), expected)


@pytest.mark.parametrize("seed", range(60))
def test_signal_agrees(seed):
    rng = np.random.default_rng(seed)
    mode = ["full", "same", "valid"][seed % 3]
    sides = np.sort(rng.integers(1, 7, (2, 2)), axis=0)
    sides = rng.permuted(sides, axis=0) if mode != "valid" else rng.permutation(sides)
    a, b = (random_array(rng, shape) for shape in sides)
    arguments = a, b, mode, str(rng.choice(["fill", "wrap", "symm"])), 1.5
    assert_same(signal.convolve2d(*arguments), scipy.signal.convolve2d(*arguments))
    assert_same(signal.correlate2d(*arguments), scipy.signal.correlate2d(*arguments))
    a, b = (random_array(rng, (rows, rng.choice([1, 3]), columns)) for rows, columns in sides)
    assert_same(
        signal.fftconvolve(a, b, mode, (0, 2)), scipy.signal.fftconvolve(a, b, mode, (0, 2))
    )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(2049, 2049), (5120, 2304), (2500, 7001), (40000, 33)])
def test_long_lines(lengths, mode):
    rng = np.random.default_rng(lengths[0])
    a, b = rng.normal(size=(lengths[0], 2)), random_array(rng, (lengths[1], 1))
    assert_same(signal.fftconvolve(a, b, mode, 0), scipy.signal.fftconvolve(a, b, mode, 0))
    a, b = a[:, 0], b[:, 0]
    assert_same(signal.fftconvolve(a, b, mode), scipy.signal.fftconvolve(a, b, mode))
    a[1000] = np.nan
    assert np.isnan(signal.fftconvolve(a, b)).sum() == len(b)


@pytest.mark.parametrize("first", ["?", "u1", "i8", "f2", "f4", ">f8", "c8"])
@pytest.mark.parametrize("second", ["i2", "f4", "c16"])
def test_result_types(first, second):
    a, b = np.ones((3, 4), first), np.ones((2, 2), second)
    for name in signal.__all__:
        assert getattr(signal, name)(a, b).dtype == getattr(scipy.signal, name)(a, b).dtype
    if first != "f2":
        assert ndimage.convolve(a, b).dtype == scipy.ndimage.convolve(a, b).dtype
        assert ndimage.laplace(a[None]).dtype == scipy.ndimage.laplace(a[None]).dtype


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8"])
def test_integers_round_once_and_saturate(dtype):
    x, limits = image((5, 6, 7), dtype), np.iinfo(dtype)
    for name, arguments in ("sobel", ()), ("laplace", ()), ("gaussian_filter", (1,)):
        exact = getattr(scipy.ndimage, name)(x.astype(float), *arguments)
        result = getattr(ndimage, name)(x, *arguments)
        assert result.dtype == dtype
        assert np.abs(result - exact.clip(limits.min, limits.max)).max() < 0.501


def test_a_nan_stays_in_its_footprint():
    x = np.ones((40, 40))
    x[20, 20] = np.nan
    assert np.isnan(ndimage.uniform_filter(x, 7)).sum() == 49
    for kernel in np.ones((15, 15)), np.ones((50, 50)):
        assert np.isnan(signal.fftconvolve(x, kernel)).sum() == kernel.size
        assert np.isnan(signal.fftconvolve(kernel, x)).sum() == kernel.size


def test_output_may_be_the_input():
    for shape in (), (9,), (5, 6), (4, 5, 6):
        for function in ndimage.laplace, ndimage.uniform_filter:
            x = np.array(np.random.default_rng(0).random(shape))
            expected = getattr(scipy.ndimage, function.__name__)(x)
            assert function(x, output=x) is x
            assert_same(x, expected)


def test_refusals():
    cube, masked = np.ones((3, 3, 3)), np.ma.masked_less(image((4, 4)), 50)
    for function in ndimage.correlate, ndimage.convolve, signal.fftconvolve:
        with pytest.raises(NotImplementedError, match="spans 3"):
            function(cube, cube)
        for operands in (masked, cube[0]), (cube[0], masked):
            with pytest.raises(TypeError, match="mask"):
                function(*operands)
    with pytest.raises(TypeError, match="mask"):
        ndimage.sobel(masked.data, output=masked)
    with pytest.raises(ValueError, match="exceeds the limit"):
        ndimage.gaussian_filter(cube, 1e9)
    with pytest.raises(ValueError, match="exceeds the limit"):
        ndimage.gaussian_filter(cube, 1, order=10**9)
    with pytest.raises(ValueError, match="finite"):
        ndimage.correlate1d(cube, [1, np.nan])
