"""Arrays in GPU memory."""

import os

import numpy as np
import pytest

import faltung
import oracle
from faltung import ndimage, signal
from oracle import KERNEL, OnlyDLPack, assert_close, image

pytestmark = pytest.mark.skipif(
    not any(name.startswith("cuda") for name in faltung.devices()), reason="there is no GPU"
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

X = image((150, 170))
EXPECTED = oracle.correlate(X, KERNEL)


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def upload(self, array):
        return self.torch.tensor(array, device="cuda")

    def download(self, array):
        return array.cpu().numpy()

    def new_stream(self):
        self.torch.cuda.synchronize()
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def capture(self, work):
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            work()
        return graph.replay


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.upload, self.download = self.cupy.asarray, self.cupy.asnumpy

    def new_stream(self):
        self.cupy.cuda.Device().synchronize()
        return self.cupy.cuda.Stream(non_blocking=True)

    def capture(self, work):
        with self.new_stream() as stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
        return graph.launch


@pytest.fixture(params=[Torch, CuPy])
def gpu(request):
    return request.param()


def test_a_numpy_array_comes_back_as_one():
    result = faltung.correlate(X, KERNEL, device="cuda")
    assert type(result) is np.ndarray
    assert "cuda" in faltung.last_plan()
    assert_close(result, EXPECTED)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_kind_type_and_device_are_kept(gpu, dtype):
    host = X.astype(dtype)
    x = gpu.upload(host)
    result = faltung.correlate(x, gpu.upload(KERNEL))
    assert (type(result), result.dtype, result.device) == (type(x), x.dtype, x.device)
    assert_close(gpu.download(result), oracle.correlate(host, KERNEL))
    assert faltung.correlate(x, KERNEL, out=x) is x
    np.testing.assert_array_equal(gpu.download(x), gpu.download(result))


def test_strided_batches_in_place(gpu):
    host = image((3, 4, 20, 30))
    block = gpu.upload(host)
    expected = oracle.correlate(host[1:, 1:, :, ::2], KERNEL, axes=(2, 3))
    x, out = block[1:, 1:, :, ::2], block[:2, :3, :, ::2]
    assert_close(gpu.download(faltung.correlate(x, KERNEL, axes=(2, 3))), expected)
    assert_close(gpu.download(faltung.correlate(x, KERNEL, axes=(2, 3), out=out)), expected)


def test_dlpack_alone_is_enough(gpu):
    x, out = gpu.upload(X), gpu.upload(X)
    faltung.correlate(OnlyDLPack(x), KERNEL, out=OnlyDLPack(out))
    assert_close(gpu.download(out), EXPECTED)
    with pytest.raises(TypeError, match="pass out="):
        faltung.correlate(OnlyDLPack(x), KERNEL)


def test_negative_strides():
    gpu = CuPy()
    result = faltung.correlate(gpu.upload(X)[::-1, ::-1].T, KERNEL)
    assert result.flags.f_contiguous
    assert_close(result.get(), oracle.correlate(X[::-1, ::-1].T, KERNEL))


def test_pad_keeps_every_bit_of_half_floats(gpu):
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    padded = gpu.download(faltung.pad(gpu.upload(bits.view("f2")), ((1, 0), (0, 2)), cval=1))
    expected = np.pad(bits, ((1, 0), (0, 2)), constant_values=np.float16(1).view("u2"))
    np.testing.assert_array_equal(padded.view("u2"), expected)


def test_work_is_ordered_on_the_current_stream(gpu):
    busy = gpu.upload(np.zeros(2**26, np.float32))
    for _ in range(2):
        x, source = gpu.upload(np.zeros_like(X)), gpu.upload(X)
        with gpu.new_stream():
            # Planning may wait for the GPU, which would hide a wrong stream.
            faltung.correlate(x, KERNEL)
            for _ in range(200):
                busy += 1
            x[...] = source
            result = faltung.correlate(x, KERNEL)
            x[...] = 0
            assert_close(gpu.download(result), EXPECTED)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    "kernel", [KERNEL, np.outer(np.hanning(41), np.hanning(41)) / 400, np.full((99, 99), 99**-2)]
)
def test_graph_capture(gpu, kernel, in_place):
    x = gpu.upload(np.zeros_like(X))
    out = x if in_place else gpu.upload(X)
    faltung.correlate(x, kernel, out=out)
    replay = gpu.capture(lambda: faltung.correlate(x, kernel, out=out))
    # The graph's plan must outlive those of later calls.
    for cval in range(40):
        faltung.pad(x, ((1, 1), (1, 1)), cval=cval)
    x[...] = gpu.upload(X)
    replay()
    assert_close(gpu.download(out), faltung.correlate(X, kernel, dtype=float))


def test_bad_arguments(gpu):
    x = gpu.upload(X)
    with pytest.raises(ValueError, match="move it"):
        faltung.box(x, 3, device="cpu")
    with pytest.raises(TypeError, match="same kind"):
        faltung.box(x, 3, out=X.copy())
    with pytest.raises(ValueError, match="GPU memory"):
        faltung.box(X, 3, out=x)
    with pytest.raises(ValueError, match="out has shape"):
        faltung.box(x, 3, out=x[1:])
    with pytest.raises(TypeError, match="not int64"):
        faltung.box(gpu.upload(X.astype(np.int64)), 3)
    with pytest.raises(MemoryError):
        faltung.pad(x, ((2**20, 0), (2**20, 0)))


def test_empty_arrays(gpu):
    x = gpu.upload(X[:0])
    assert faltung.box(x, 3).shape == (0, 170)
    padded = faltung.pad(x, ((2, 0), (0, 0)), cval=5)
    np.testing.assert_array_equal(gpu.download(padded), np.full((2, 170), 5))


def test_torch_gradients_and_bfloat16():
    torch = Torch().torch
    x = torch.tensor(X, device="cuda", requires_grad=True)
    with pytest.raises(ValueError, match="requires gradients"):
        faltung.box(x, 3)
    with torch.no_grad():
        result = faltung.correlate(x, KERNEL, dtype=torch.bfloat16)
    assert result.dtype == torch.bfloat16
    np.testing.assert_allclose(result.float().cpu().numpy(), EXPECTED, atol=0.26)


def test_jax():
    jax = pytest.importorskip("jax")
    x = jax.device_put(X / 2, jax.devices("gpu")[0]) * 2
    first, second = faltung.correlate(x, KERNEL), faltung.correlate(x, 2 * KERNEL)
    assert isinstance(first, jax.Array)
    assert first.device == x.device
    assert_close(first, EXPECTED)
    assert_close(second / 2, EXPECTED)


def test_scipys_calls_stay_on_the_gpu_and_its_stream(gpu):
    stack, kernels = image((6, 40, 50)), image((6, 3, 4)) / 600
    calls = [
        lambda x: ndimage.gaussian_filter(x, 1.5, order=(1, 0, 0)),
        lambda x: ndimage.laplace(x, output=np.float64),
        lambda x: ndimage.uniform_filter1d(x[0, 0], 4),
        lambda x: ndimage.correlate(x[0], KERNEL, output=x[1]),
        lambda x: signal.correlate2d(KERNEL, x[0], "valid"),
        lambda x: signal.fftconvolve(x, kernels, "same", axes=(1, 2)),
    ]
    for call in calls:
        x, expected = gpu.upload(stack), call(stack.copy())
        with gpu.new_stream():
            result = call(x + 0)
            assert (type(result), result.device) == (type(x), x.device)
            actual = gpu.download(result)
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_a_dask_task_on_cupy_chunks():
    from faltung import _dask, _dispatch, _weights

    # The GPU machine may lack Dask, so this runs the task of one chunk by itself.
    gpu, every = CuPy(), slice(None)
    rims = _dask._rims((0, 1), [(np.array([1, 0]), every)], gpu.upload(X))
    parts = [(0, 0, (slice(0, 2), every)), (1, (every, every), (slice(2, None), every))]
    kernel, options = _weights.dense(KERNEL, flip=False), {"mode": "valid"}
    job = _dask._Job(_dispatch.apply, kernel, options, (0, 1), (152, 170), parts)
    expected = oracle.correlate(np.vstack([X[1::-1], X]), KERNEL, mode="valid")
    assert_close(job(rims, gpu.upload(X)).get(), expected)
