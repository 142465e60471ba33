"""What differs between array libraries. None is imported unless the caller has imported it."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._native import CudaArray, GpuArray
from faltung._options import Array

# DLPack's numbers for kinds of memory, and CUDA's for a stream.
_CUDA_MEMORY = (2, 13)
_LEGACY_DEFAULT_STREAM = 1


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """Cached, as NumPy takes microseconds over it."""
    return dtype.name


class Stream(NamedTuple):
    """Where a call's GPU work goes."""

    handle: int
    capturing: bool
    """Whether the stream is recording a graph."""
    wait: bool = False
    """Whether the call must wait for its work, because the library knows nothing of this stream."""


class Library:
    """Any library that follows DLPack and the array API standard."""

    def check(self, x: Array, name: str, *, writable: bool = False) -> None:
        """Refuses an array of which we would lose or break something."""

    def on_gpu(self, x: Array) -> bool:
        return x.__dlpack_device__()[0] in _CUDA_MEMORY

    def type_name(self, dtype: Any) -> str:
        """NumPy's name for a type of NumPy's or of this library's."""
        if isinstance(dtype, str) and dtype == "bfloat16":
            return dtype
        return _name(np.dtype(dtype))

    def type_of(self, x: Array) -> str:
        if hasattr(x, "dtype"):
            return self.type_name(x.dtype)
        return CudaArray(self.export(x)).dtype if self.on_gpu(x) else np.from_dlpack(x).dtype.name

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """A view of an array in host memory, or a copy of one in GPU memory."""
        return np.from_dlpack(x)

    def from_numpy(self, array: NDArray[Any], like: Array) -> Array:
        if not hasattr(like, "__array_namespace__"):
            return array
        return like.__array_namespace__().asarray(array, device=like.device)

    def stream(self, x: Array) -> Stream:
        return Stream(0, capturing=False, wait=True)

    def export(self, x: Array) -> object:
        """A DLPack capsule whose contents are ready for work queued on `stream(x)`."""
        return x.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)

    def empty(self, like: Array, shape: tuple[int, ...], order: list[int], dtype: str) -> Array:
        """A new array beside `like`; where possible, its axes lie in memory in this order."""
        namespace = self._namespace(like)
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def reinterpreted(self, x: Array, dtype: str) -> Array:
        """The same bits as another type of the same size."""
        return x.view(getattr(self._namespace(x), dtype))

    def converted(self, x: Array, dtype: str) -> Array:
        """A copy of `x` with this type."""
        namespace = self._namespace(x)
        return namespace.astype(x, getattr(namespace, dtype), copy=True)

    def concatenate(self, arrays: list[Array], axis: int) -> Array:
        return self._namespace(arrays[0]).concat(arrays, axis=axis)

    def _namespace(self, x: Array) -> Any:
        if not hasattr(x, "__array_namespace__"):
            raise TypeError(f"a {type(x).__name__} offers no way to make another: pass out=")
        return x.__array_namespace__()


class _Own(Library):
    """What `imread` returns on a GPU."""

    def to_numpy(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def empty(self, like: Array, shape: tuple[int, ...], order: list[int], dtype: str) -> Array:
        return like._empty(shape, np.dtype(dtype))

    def _namespace(self, x: Array) -> Any:
        raise TypeError("this takes more than a GpuArray can do: pass torch.from_dlpack(x)")


class _Jax(Library):
    def check(self, x: Array, name: str, *, writable: bool = False) -> None:
        if writable:
            raise TypeError(f"{name} cannot be a JAX array, as those never change")
        if isinstance(x, sys.modules["jax"].core.Tracer):
            raise TypeError(f"{name} is being traced: call faltung outside jit, grad and vmap")

    def to_numpy(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)


class _CuPy(Library):
    def to_numpy(self, x: Array) -> NDArray[Any]:
        return np.asarray(x.get())

    def on_gpu(self, x: Array) -> bool:
        return True

    def stream(self, x: Array) -> Stream:
        stream = sys.modules["cupy"].cuda.get_current_stream(x.device.id)
        return Stream(stream.ptr, stream.ptr != 0 and stream.is_capturing())

    def export(self, x: Array) -> object:
        return x.__dlpack__(stream=-1)

    def empty(self, like: Array, shape: tuple[int, ...], order: list[int], dtype: str) -> Array:
        with like.device:
            block = sys.modules["cupy"].empty([shape[axis] for axis in order], dtype)
        return block.transpose([order.index(axis) for axis in range(len(order))])

    def reinterpreted(self, x: Array, dtype: str) -> Array:
        return x.view(dtype)

    def converted(self, x: Array, dtype: str) -> Array:
        with x.device:
            return x.astype(dtype)

    def concatenate(self, arrays: list[Array], axis: int) -> Array:
        with arrays[0].device:
            return sys.modules["cupy"].concatenate(arrays, axis)


class _Torch(Library):
    def check(self, x: Array, name: str, *, writable: bool = False) -> None:
        torch = sys.modules["torch"]
        if x.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires gradients, which faltung does not compute: pass {name}.detach(), "
                "or call it under torch.no_grad()"
            )
        if x.layout is not torch.strided or not (x.is_cuda or x.is_cpu):
            raise TypeError(f"{name} must be a dense tensor on the CPU or on an NVIDIA GPU")
        if writable:
            if x.is_neg() or x.is_conj():
                raise ValueError(f"{name} is a lazily negated or conjugated view")
            # So that autograd notices if it has saved the old values.
            if not x.is_inference():
                torch.autograd.graph.increment_version(x)

    def on_gpu(self, x: Array) -> bool:
        return bool(x.is_cuda)

    def type_name(self, dtype: Any) -> str:
        if isinstance(dtype, sys.modules["torch"].dtype):
            return str(dtype).removeprefix("torch.")
        return super().type_name(dtype)

    def to_numpy(self, x: Array) -> NDArray[Any]:
        widened = x.float() if self.type_of(x) == "bfloat16" else x
        return np.asarray(widened.numpy(force=True))

    def from_numpy(self, array: NDArray[Any], like: Array) -> Array:
        return sys.modules["torch"].from_numpy(array)

    def stream(self, x: Array) -> Stream:
        cuda = sys.modules["torch"].cuda
        with cuda.device(x.get_device()):
            return Stream(cuda.current_stream().cuda_stream, cuda.is_current_stream_capturing())

    def export(self, x: Array) -> object:
        return sys.modules["torch"].to_dlpack(x.resolve_neg())

    def empty(self, like: Array, shape: tuple[int, ...], order: list[int], dtype: str) -> Array:
        torch = sys.modules["torch"]
        own_type = getattr(torch, dtype)
        try:
            return torch.empty_permuted(shape, order, dtype=own_type, device=like.device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error

    def reinterpreted(self, x: Array, dtype: str) -> Array:
        return x.view(getattr(sys.modules["torch"], dtype))

    def converted(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(sys.modules["torch"], dtype), copy=True)

    def concatenate(self, arrays: list[Array], axis: int) -> Array:
        return sys.modules["torch"].cat(arrays, axis)


_KNOWN = [("torch", "Tensor", _Torch()), ("cupy", "ndarray", _CuPy()), ("jax", "Array", _Jax())]
_OWN, _ANY = _Own(), Library()


def library_of(x: Array) -> Library | None:
    """None for NumPy's arrays and for what only NumPy can make an array of."""
    if isinstance(x, np.ndarray):
        return None
    for module, kind, library in _KNOWN:
        if isinstance(x, getattr(sys.modules.get(module), kind, ())):
            return library
    if type(x) is GpuArray:
        return _OWN
    return _ANY if hasattr(x, "__dlpack__") else None


def is_lazy(x: Array) -> bool:
    return isinstance(x, getattr(sys.modules.get("dask.array"), "Array", ()))


def as_array(x: Array, name: str) -> Array:
    """`x` itself if it is an array of a kind that results keep, and otherwise a NumPy array."""
    if type(x) is np.ndarray or is_lazy(x) or (library_of(x) is not None and hasattr(x, "ndim")):
        return x
    return to_numpy(x, name)


def type_of(x: Array, dtype: Any = None) -> str:
    """NumPy's name for the type of `x`, or for a `dtype` of NumPy's or of the library of `x`."""
    library = library_of(x) or _ANY
    return library.type_of(x) if dtype is None else library.type_name(dtype)


def concatenate(arrays: list[Array], axis: int) -> Array:
    """NumPy hands Dask's arrays on to Dask."""
    library = library_of(arrays[0])
    return np.concatenate(arrays, axis) if library is None else library.concatenate(arrays, axis)


def to_numpy(x: Array, name: str, *, writable: bool = False) -> NDArray[Any]:
    """`x` as a plain NumPy array, which is a view of it if it has to be `writable`."""
    if type(x) is np.ndarray:
        return x
    if (library := library_of(x)) is not None:
        library.check(x, name, writable=writable)
        if writable and library.on_gpu(x):
            raise ValueError(f"{name} is in GPU memory, but x is not")
        if writable and library.type_of(x) == "bfloat16":
            raise TypeError(f"{name} can hold bfloat16 only if x is the same kind of array")
        return library.to_numpy(x)
    if _has_mask(x):
        raise TypeError(f"{name} is masked, and its mask would be lost: pass {name}.filled(value)")
    if writable and not isinstance(x, np.ndarray):
        raise TypeError(f"{name} must be an array, not {type(x).__name__}")
    return np.asarray(x)


def _has_mask(x: Array) -> bool:
    if isinstance(x, list | tuple):
        return any(_has_mask(item) for item in x if not isinstance(item, int | float))
    return isinstance(x, np.ma.MaskedArray)
