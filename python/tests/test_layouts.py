"""Strides, dimensions and `out=`."""

import tracemalloc

import numpy as np
import pytest

import faltung
import oracle
from oracle import KERNEL, assert_close, image


def scrambled(random, shape, dtype):
    """An array whose axes lie in memory in any order, direction and spacing."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, -1, 2], len(shape))
    block = image([shape[axis] * abs(steps[axis]) for axis in order], dtype)
    return block.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("seed", range(150))
def test_any_strides_and_axes(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 6, random.integers(2, 7)))
    axes = tuple(random.permutation(len(shape))[:2] - len(shape) * random.integers(2))
    dtype = random.choice(["u1", "f4", "f8", "i8"])
    x = scrambled(random, shape, dtype)
    out = scrambled(random, shape, dtype) if seed % 2 else None
    result = faltung.correlate(x, KERNEL, axes=axes, out=out)
    assert out is None or result is out
    assert_close(result, oracle.correlate(x, KERNEL, axes=axes))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("side", [3, 11])
def test_flipped_rows_and_channels(dtype, side):
    """Rows that fill several vectors are shuffled into order."""
    kernel = np.full((side, side), 1 / side**2)
    for channels, order, stride in [(1, 1, 1), (3, 1, 1), (3, -1, 1), (2, -1, 2), (5, 1, 3)]:
        x = image((9, 701, channels), dtype)[:, ::-1, ::order]
        expected = oracle.correlate(x, kernel, axes=(0, 1))[::stride, ::stride]
        for method in ["direct", "separable", "box"]:
            result = faltung.correlate(x, kernel, axes=(0, 1), stride=stride, method=method)
            assert_close(result, expected)


def test_the_result_lies_in_memory_like_the_input():
    x = image((4, 5, 6))
    assert faltung.box(x, 3, axes=(0, 2)).flags.c_contiguous
    assert faltung.box(x.T, 3, axes=(0, 1)).flags.f_contiguous


def test_strided_arrays_are_not_copied():
    x = image((3, 4, 200, 200, 3))[::2, 1:, ::-1, :, :2]
    out = np.empty_like(x)
    tracemalloc.start()
    faltung.box(x, 3, axes=(2, 3), out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 20


def test_broadcast_and_mapped_inputs(tmp_path):
    x = np.broadcast_to(image((1, 7)), (3, 5, 7))
    expected = oracle.correlate(x, KERNEL, axes=(1, 2))
    assert_close(faltung.correlate(x, KERNEL, axes=(1, 2)), expected)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    assert faltung.correlate(mapped, KERNEL, axes=(1, 2), out=mapped) is mapped
    assert_close(mapped, expected)


@pytest.mark.parametrize("dtype", ["u1", "f4", ">f4", "i8", "c8"])
@pytest.mark.parametrize(
    "window", [np.s_[1:, 1:], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[:0:-1, :0:-1]], ids=str
)
def test_out_may_overlap_the_input(window, dtype):
    block = image((4, 9, 10), dtype)
    x, out = block[1:, 1:], block[window]
    expected = oracle.correlate(x, KERNEL, axes=(1, 2))
    assert_close(faltung.correlate(x, KERNEL, axes=(1, 2), out=out), expected)


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_pad_in_place(dtype):
    block = image((8, 8), dtype)
    expected = np.pad(block[:6, :5], ((2, 0), (1, 2)), "wrap")
    faltung.pad(block[:6, :5], ((2, 0), (1, 2)), "wrap", out=block)
    np.testing.assert_array_equal(block, expected)


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
def test_empty_arrays(dtype):
    for shape in (0, 4, 4), (2, 0, 4), (2, 4, 0):
        assert faltung.box(np.zeros(shape, dtype), 3, axes=(1, 2)).shape == shape
    padded = faltung.pad(np.zeros((0, 2), dtype), ((1, 1), (0, 0)), cval=5)
    np.testing.assert_array_equal(padded, np.full((2, 2), 5))
