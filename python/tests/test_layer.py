"""The Conv2d layer, on every device that is here."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import faltung
from faltung import Conv2d
from oracle import OnlyDLPack

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 9, 11), np.float32)
WEIGHT = RNG.standard_normal((6, 4, 3, 3), np.float32)
BIAS = RNG.standard_normal(6, np.float32)
TOLERANCES = {"float32": 1e-5, "float16": 5e-4, "bfloat16": 4e-3}
needs_gpu = pytest.mark.skipif("cuda:0" not in faltung.devices(), reason="there is no GPU")


def reference(x, weight, bias=None, *, sides=((0, 0), (0, 0)), stride=(1, 1), dilation=(1, 1)):
    x, weight = np.pad(np.asarray(x, float), ((0, 0), (0, 0), *sides)), np.asarray(weight, float)
    span = [(taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True)]
    windows = sliding_window_view(x, span, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    groups = x.shape[1] // weight.shape[1]
    parts = zip(np.split(windows, groups, axis=1), np.split(weight, groups), strict=True)
    sums = np.concatenate([np.einsum("ncyxij,fcij->nfyx", *part) for part in parts], axis=1)
    return sums if bias is None else sums + np.asarray(bias, float)[:, None, None]


def assert_close(result, expected, dtype="float32"):
    assert result.shape == expected.shape
    error = np.linalg.norm(np.asarray(result, float) - expected)
    assert error <= TOLERANCES[dtype] * np.linalg.norm(expected)


@pytest.fixture(params=faltung.devices())
def device(request):
    return request.param


@pytest.mark.parametrize(
    ("options", "geometry"),
    [
        ({}, {}),
        ({"padding": "valid", "dilation": (2, 3)}, {"dilation": (2, 3)}),
        ({"padding": 4}, {"sides": ((4, 4), (4, 4))}),
        ({"padding": (1, 2)}, {"sides": ((1, 1), (2, 2))}),
        ({"padding": ((0, 1), (5, 2))}, {"sides": ((0, 1), (5, 2))}),
        ({"padding": "same", "stride": (4, 3)}, {"sides": ((1, 1), (0, 1)), "stride": (4, 3)}),
        ({"padding": "keep", "stride": 2}, {"sides": ((5, 5), (6, 6)), "stride": (2, 2)}),
    ],
)
def test_geometry(device, options, geometry):
    layer, expected = (
        Conv2d(WEIGHT, BIAS, device=device, **options),
        reference(X, WEIGHT, BIAS, **geometry),
    )
    assert_close(layer(X), expected)
    assert layer.output_shape(X.shape) == expected.shape
    assert faltung.last_plan().startswith(device)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_types_groups_and_channels_last(device, dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    x, weight, bias = (array.astype(dtype) for array in (X, WEIGHT[:, :2], BIAS))
    layer = Conv2d(weight, bias, groups=2, activation="relu", layout="nhwc", device=device)
    for same in layer, pickle.loads(pickle.dumps(layer)):
        result = same(x.transpose(0, 2, 3, 1))
        assert result.dtype.name == same.dtype == dtype
        assert_close(result.transpose(0, 3, 1, 2), reference(x, weight, bias).clip(0), dtype)


def test_weights_and_bias_are_copied_and_can_be_replaced(device):
    weight = WEIGHT.copy()
    layer = Conv2d(weight, device=device)
    weight[...] = 0
    before = copy.copy(layer)
    assert layer.bias is None
    assert_close(layer(X), reference(X, WEIGHT))
    layer.weight, layer.bias = -2 * layer.weight, BIAS.tolist()
    assert np.array_equal(layer.weight, -2 * WEIGHT)
    assert np.array_equal(layer.bias, BIAS)
    assert_close(layer(X), reference(X, -2 * WEIGHT, BIAS))
    layer.bias = None
    assert_close(layer(X), reference(X, -2 * WEIGHT))
    assert_close(before(X), reference(X, WEIGHT))
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0] = 1
    with pytest.raises(ValueError, match=r"\(6, 4, 3, 3\), not \(5, 4, 3, 3\)"):
        layer.weight = WEIGHT[:5]
    with pytest.raises(TypeError, match="float32, but weight holds float16"):
        layer.weight = WEIGHT.astype(np.float16)
    assert np.array_equal(layer.weight, -2 * WEIGHT)


def test_out_may_be_strided_or_the_input_itself():
    layer = Conv2d(WEIGHT[:4], padding=1)
    expected = reference(X, WEIGHT[:4], sides=((1, 1), (1, 1)))
    x, strided = X.copy(), np.zeros((2, 4, 9, 22), np.float32)
    for out in np.empty_like(X), strided[..., ::2], x:
        assert layer(x, out=out) is out
        assert_close(out, expected)
    assert not strided[..., 1::2].any()


def test_lists_foreign_arrays_and_empty_batches(device):
    layer = Conv2d(WEIGHT.tolist(), device=device)
    for x in X.tolist(), OnlyDLPack(X):
        assert_close(layer(x), reference(X, WEIGHT))
    assert layer(X[:0]).shape == (0, 6, 7, 9)


def test_threads_share_a_layer_over_many_shapes():
    layer = Conv2d(WEIGHT, padding=1)
    inputs = [X[..., : 1 + i % 11] for i in range(66)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(layer, inputs), strict=True):
            assert_close(result, reference(x, WEIGHT, sides=((1, 1), (1, 1))))


def test_safetensors(tmp_path):
    header, data = {}, b""
    for name, array in {"stem.weight": WEIGHT, "stem.bias": BIAS, "fc.weight": BIAS}.items():
        offsets = [len(data), len(data := data + array.astype("<f4").tobytes())]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
    text, path = json.dumps(header).encode(), tmp_path / "model.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)

    layer = pickle.loads(pickle.dumps(Conv2d.from_safetensors(path, "stem", stride=2)))
    assert_close(layer(X), reference(X, WEIGHT, BIAS, stride=(2, 2)))
    with pytest.raises(ValueError, match=r'no tensor "conv1.weight".*stem.weight'):
        Conv2d.from_safetensors(path, "conv1")
    with pytest.raises(ValueError, match=r"four dimensions, not the shape \[6\]"):
        Conv2d.from_safetensors(path, "fc")
    with pytest.raises(TypeError, match="strides"):
        Conv2d.from_safetensors(path, "stem", strides=2)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a safetensors file"):
        Conv2d.from_safetensors(path, "stem")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Conv2d(WEIGHT.astype(float)), TypeError, "bfloat16, not float64"),
        (lambda: Conv2d(WEIGHT[0]), ValueError, r"not \(4, 3, 3\)"),
        (lambda: Conv2d(WEIGHT[:0]), ValueError, "empty"),
        (lambda: Conv2d(WEIGHT * np.nan), ValueError, "finite"),
        (lambda: Conv2d(WEIGHT, BIAS[:5]), ValueError, r"\(6,\), not \(5,\)"),
        (lambda: Conv2d(WEIGHT, BIAS.astype(np.float16)), TypeError, "bias holds float16"),
        (lambda: Conv2d(WEIGHT, groups=4), ValueError, "4 groups do not divide the 6 filters"),
        (lambda: Conv2d(WEIGHT, groups=0), ValueError, "0 groups"),
        (lambda: Conv2d(WEIGHT, stride=(1, 0)), ValueError, "stride must be at least 1"),
        (lambda: Conv2d(WEIGHT, padding=-1), ValueError, "negative"),
        (lambda: Conv2d(WEIGHT, padding="full"), ValueError, "same, keep"),
        (lambda: Conv2d(WEIGHT, activation="tanh"), ValueError, "leaky_relu"),
        (lambda: Conv2d(WEIGHT, layout=1), TypeError, "layout must be a string"),
        (lambda: Conv2d(WEIGHT, device="tpu"), ValueError, "tpu"),
        (lambda: Conv2d(WEIGHT)(X[0]), ValueError, r"four dimensions, not the shape \[4, 9, 11\]"),
        (lambda: Conv2d(WEIGHT)(X[:, :3]), ValueError, "has 3 channels.*need 4"),
        (lambda: Conv2d(WEIGHT)(X[..., :2]), ValueError, "9x2"),
        (lambda: Conv2d(WEIGHT)(X.astype(float)), TypeError, "float32, but x holds float64"),
        (lambda: Conv2d(WEIGHT)(X.astype(">f4")), TypeError, "byte order"),
        (lambda: Conv2d(WEIGHT)(X, out=X), ValueError, "the result has .2, 6, 7, 9"),
        (
            lambda: Conv2d(WEIGHT[:4], padding=1)(X, np.broadcast_to(X, X.shape)),
            ValueError,
            "read-only",
        ),
        (lambda: Conv2d(WEIGHT)(X, out=[]), TypeError, "out must be an array"),
        (lambda: Conv2d(WEIGHT, padding=2**39)(X), ValueError, "limit|exceed"),
        (lambda: Conv2d(WEIGHT).output_shape((1, 4, -9, 9)), ValueError, "negative"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_pytorch_modules_and_tensors(place, dtype):
    torch = pytest.importorskip("torch")
    module = torch.nn.Conv2d(4, 4, 3, padding=1).to(place, getattr(torch, dtype))
    x = torch.from_numpy(X).to(module.weight)
    arrays = (array.detach().double().cpu() for array in (x, module.weight, module.bias))
    expected = reference(*arrays, sides=((1, 1), (1, 1)))
    layer = Conv2d(module.weight, module.bias, padding=1)
    strided, itself = x.to(memory_format=torch.channels_last), x.clone()
    results = layer(x), layer(strided), layer(x, torch.empty_like(strided)), layer(itself, itself)
    for result in results:
        assert (result.dtype, result.device) == (x.dtype, x.device)
        assert_close(result.double().cpu().numpy(), expected, dtype)


@needs_gpu
def test_a_graph_outlives_its_layer():
    cupy = pytest.importorskip("cupy")
    layer, x = Conv2d(WEIGHT, BIAS), cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        out = layer(x)
        stream.begin_capture()
        layer(x, out)
        graph = stream.end_capture()
        del layer
        x *= 2
        graph.launch()
        assert_close(out.get(), reference(2 * X, WEIGHT, BIAS))
