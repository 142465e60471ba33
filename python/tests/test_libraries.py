"""Other libraries' arrays in host memory."""

import numpy as np
import pytest

import faltung
import oracle
from oracle import KERNEL, OnlyDLPack, assert_close, image

X = image((6, 7))
EXPECTED = oracle.correlate(X, KERNEL)


def test_dlpack_alone_is_enough():
    assert_close(faltung.correlate(OnlyDLPack(X), OnlyDLPack(KERNEL)), EXPECTED)


def test_torch():
    torch = pytest.importorskip("torch")
    x, kernel = torch.tensor(X), torch.tensor(KERNEL)
    result = faltung.correlate(x, kernel, dtype=torch.float64)
    assert result.dtype == torch.float64
    assert_close(result, EXPECTED)
    halves = faltung.correlate(x.bfloat16(), kernel.bfloat16())
    assert halves.dtype == torch.bfloat16
    np.testing.assert_allclose(halves.float().numpy(), EXPECTED, atol=1)
    stack = torch.tensor(image((4, 5, 6)))
    for typed in stack, stack.bfloat16():
        result = faltung.ndimage.laplace(typed)
        assert result.dtype == typed.dtype
        expected = faltung.ndimage.laplace(typed.float().numpy())
        np.testing.assert_allclose(result.float().numpy(), expected, rtol=0.01, atol=0.01)
    assert faltung.correlate(x, kernel, out=x) is x
    assert_close(x, EXPECTED)


def test_gradients_are_never_dropped():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    for arguments, out in ((x, KERNEL), None), ((X, x), None), ((X, KERNEL), x):
        with pytest.raises(ValueError, match="requires gradients"):
            faltung.correlate(*arguments, out=out)
    with torch.no_grad():
        assert_close(faltung.correlate(x, KERNEL), EXPECTED)


def test_jax():
    jax = pytest.importorskip("jax")
    x = jax.device_put(X, jax.devices("cpu")[0])
    result = faltung.correlate(x, KERNEL)
    assert result.device == x.device
    assert_close(result, EXPECTED)
    stack, kernels = image((2, 5, 6)), image((2, 2, 2))
    for call in (
        faltung.ndimage.sobel,
        lambda x: faltung.signal.fftconvolve(x, kernels, axes=(1, 2)),
    ):
        result = call(jax.device_put(stack, x.device))
        assert result.device == x.device
        np.testing.assert_array_equal(result, call(stack))
    with pytest.raises(TypeError, match="never change"):
        faltung.correlate(x, KERNEL, out=x)
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda x: faltung.box(x, 3))(x)
