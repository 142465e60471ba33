"""The Conv2d layer."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from faltung._cuda import require_device
from faltung._libraries import Library, library_of, to_numpy
from faltung._native import CudaArray, Layer
from faltung._options import Array

_TYPES = ("float32", "float16", "bfloat16")
_AXES = [0, 1, 2, 3]
_NUMPY = Library()
_FLOAT32 = np.dtype(np.float32)

Pair = int | tuple[int, int]


class Conv2d:
    """A forward convolution layer, which like PyTorch's correlates.

    `weight` is ordered filter, channel within its group, row, column. Its type, `float32`,
    `float16` or `bfloat16`, is also that of `bias`, the input and the output. The layer keeps a
    copy of both.

    >>> import numpy as np
    >>> layer = Conv2d(np.ones((1, 1, 1, 3), np.float32), stride=2, padding="same")
    >>> layer(np.array([[[[1, 2, 3, 4]]]], np.float32))
    array([[[[6., 7.]]]], dtype=float32)

    - `padding`: a number, a pair, `((top, bottom), (left, right))`, `"valid"`, `"same"` (`ceil(n /
      stride)` outputs) or `"keep"` (`n` outputs).
    - `activation`: `"relu"`, `"leaky_relu"`, `"sigmoid"`, `"silu"`, `"gelu"`, `"softmax"` (over a
      sample) or `"softmax_channels"` (over a pixel).
    - `layout`: `"nchw"` or `"nhwc"`, the order of the input's and the output's axes.
    - `precision`: `"tf32"` lets a GPU round `float32` factors to 11 bits.
    - `device`: where to compute; by default, where the input lives.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        stride: Pair = 1,
        padding: int | str | tuple[Pair, Pair] = 0,
        dilation: Pair = 1,
        groups: int = 1,
        activation: str | None = None,
        layout: str = "nchw",
        precision: str = "full",
        device: object = None,
    ) -> None:
        self._options: dict[str, Any] = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
            "activation": activation,
            "layout": layout,
            "precision": precision,
            "device": device,
        }
        self._build(weight, bias, _type_of(weight) or "float32")

    @classmethod
    def from_safetensors(cls, path: str | os.PathLike[str], name: str = "", **options: Any) -> Self:
        """The layer whose tensors are `{name}.weight` and, if the file has it, `{name}.bias`."""
        layer = cls.__new__(cls)
        layer._options = options
        layer._layer = Layer.load(np.memmap(path, np.uint8, "r"), name, options)
        return layer

    def _build(self, weight: Array, bias: Array | None, dtype: str) -> None:
        if dtype not in _TYPES:
            raise TypeError(f"weight must hold one of {', '.join(_TYPES)}, not {dtype}")
        weight = _widened(weight, "weight", dtype)
        if weight.ndim != 4:
            raise ValueError(
                f"weight must have the shape (filters, channels, rows, columns), not {weight.shape}"
            )
        if bias is not None:
            bias = _widened(bias, "bias", dtype)
            if bias.shape != weight.shape[:1]:
                raise ValueError(f"bias must have the shape {weight.shape[:1]}, not {bias.shape}")
        self._layer = Layer(weight, bias, dtype, self._options)

    @property
    def dtype(self) -> str:
        """The name of the layer's type."""
        return self._layer.dtype

    @property
    def weight(self) -> NDArray[Any]:
        """A read-only copy, with `bfloat16` widened. Assign to it to change the weights."""
        return self._published(self._layer.weight().reshape(self._layer.shape))

    @weight.setter
    def weight(self, weight: Array) -> None:
        if (shape := tuple(np.shape(weight))) != (wanted := tuple(self._layer.shape)):
            raise ValueError(f"weight must keep its shape {wanted}, not {shape}")
        self._build(weight, self.bias, self.dtype)

    @property
    def bias(self) -> NDArray[Any] | None:
        """Like `weight`, or None."""
        bias = self._layer.bias()
        return None if bias is None else self._published(bias)

    @bias.setter
    def bias(self, bias: Array | None) -> None:
        self._build(self.weight, bias, self.dtype)

    def _published(self, values: NDArray[Any]) -> NDArray[Any]:
        values = values.astype(np.float16) if self.dtype == "float16" else values
        values.flags.writeable = False
        return values

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the result, in the layer's layout."""
        return tuple(self._layer.output_shape(input_shape))

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        """Returns `out`, or a new array of the same kind as `x`."""
        if _is_plain(x) and (out is None or _is_plain(out)) and self.dtype == "float32":
            target = np.empty(self._layer.output_shape(x.shape), x.dtype) if out is None else out
            if self._layer.run_host(x, target):
                return target

        library = library_of(x)
        for name, array in ("x", x), ("out", out):
            if (found := _type_of(array)) not in (None, self.dtype):
                raise TypeError(f"the layer holds {self.dtype}, but {name} holds {found}")
        if library is not None and library.on_gpu(x):
            return self._on_gpu(library, x, out)

        source = np.require(self._bits(x, "x"), requirements=("C", "A"))
        shape = self.output_shape(source.shape)
        target = np.empty(shape, source.dtype) if out is None else self._bits(out, "out")
        if target.shape != shape:
            raise ValueError(f"out has shape {target.shape}, but the result has {shape}")
        if not self._layer.run_host(source, target):
            fresh = np.empty(shape, source.dtype)
            self._layer.run_host(source, fresh)
            target[...] = fresh
        if out is not None:
            return out
        if self.dtype == "bfloat16" and library is not None:
            return library.reinterpreted(library.from_numpy(target, like=x), "bfloat16")
        result = target.view(x.dtype if self.dtype == "bfloat16" else self.dtype)
        return result if library is None else library.from_numpy(result, like=x)

    def _bits(self, x: Array, name: str) -> NDArray[Any]:
        """A NumPy view of a host array, with 16-bit floats as integers."""
        library, writable = library_of(x), name == "out"
        if library is not None and self.dtype == "bfloat16":
            library.check(x, name, writable=writable)
            x = library.reinterpreted(x, "int16")
        array = to_numpy(x, name, writable=writable)
        if _type_of(x) is None:
            if self.dtype == "bfloat16":
                raise TypeError(f"{name} must be an array of bfloat16, not a {type(x).__name__}")
            array = array.astype(self.dtype, casting="same_kind")
        if not array.dtype.isnative:
            raise TypeError(f"{name} must be in this machine's byte order")
        return array if self.dtype == "float32" else array.view(np.int16)

    def _on_gpu(self, library: Library, x: Array, out: Array | None) -> Array:
        def copied() -> CudaArray:
            copy = library.empty(x, tuple(source.shape), _AXES, self.dtype)
            copy[...] = x
            return CudaArray(library.export(copy))

        library.check(x, "x")
        source = CudaArray(library.export(x))
        require_device(source, self._options.get("device"))
        shape = self.output_shape(source.shape)
        if out is None:
            out = library.empty(x, shape, _AXES, self.dtype)
        elif library_of(out) is not library or not library.on_gpu(out):
            raise TypeError("out must be the same kind of array as x, and on the same GPU")
        else:
            library.check(out, "out", writable=True)
        target, stream = CudaArray(library.export(out)), library.stream(x)
        if not target.contiguous and tuple(target.shape) == shape:
            out[...] = self._on_gpu(library, x, None)
        elif not self._layer.run_cuda(source, target, *stream):
            self._layer.run_cuda(copied(), target, *stream)
        return out

    def __getstate__(self) -> tuple[object, ...]:
        return self._options, self.weight, self.bias, self.dtype

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._options = state[0]
        self._build(*state[1:])

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Conv2d({self.dtype} {tuple(self._layer.shape)}{options})"


def _is_plain(x: Array) -> bool:
    return type(x) is np.ndarray and x.dtype == _FLOAT32


def _type_of(x: Array) -> str | None:
    """None for a list, or whatever else has no type of its own."""
    library = library_of(x)
    return (library or _NUMPY).type_of(x) if library or hasattr(x, "dtype") else None


def _widened(values: Array, name: str, dtype: str) -> NDArray[np.float32]:
    """`values` in `float32`, once it is clear that they are of the type `dtype`."""
    found = _type_of(values)
    # A parameter of a PyTorch module is only read.
    array = to_numpy(values.detach() if hasattr(values, "detach") else values, name)
    if found in (None, dtype):
        return np.asarray(array.astype(np.float32, casting="same_kind"), order="C")
    # This is how the getters hand bfloat16 out.
    is_widened = (dtype, found) == ("bfloat16", "float32")
    if is_widened and not (array.astype(np.float32).view(np.uint32) & 0xFFFF).any():
        return np.asarray(array, np.float32, order="C")
    raise TypeError(f"the layer holds {dtype}, but {name} holds {found}")
