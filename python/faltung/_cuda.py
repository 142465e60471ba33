"""Arrays in GPU memory: no copy to the host, and all work on the caller's stream."""

from faltung._convert import ENGINE_TYPES, require_number
from faltung._libraries import Library, library_of
from faltung._native import CudaArray, Kernel, filter_cuda, result_shape
from faltung._options import Array, Options
from faltung._weights import ComplexKernel


def require_device(x: CudaArray, device: object) -> None:
    """Refuses a `device=` that is not where `x` is."""
    if device is not None and str(device) not in ("auto", "cuda", f"cuda:{x.device}"):
        raise ValueError(f"x is on cuda:{x.device}: move it to compute on {device!r}")


def apply(
    library: Library, x: Array, kernel: Kernel | ComplexKernel, options: Options, dtype: str
) -> Array:
    """Filters `x` into `out`, or into a new array of type `dtype`."""
    if not isinstance(kernel, Kernel) or require_number(options.get("cval", 0)).imag:
        raise TypeError("an array in GPU memory takes no complex kernel or cval")
    source_type = library.type_of(x)
    for name in source_type, dtype:
        if name not in ENGINE_TYPES:
            supported = ", ".join([*ENGINE_TYPES, "float16", "bfloat16"])
            raise TypeError(f"an array in GPU memory must hold one of {supported}, not {name}")
    source = CudaArray(library.export(x))
    require_device(source, options.get("device"))

    out = options.get("out")
    if out is None:
        out = library.empty(x, result_shape(source.shape, kernel, options), source.order, dtype)
    elif library_of(out) is not library or not library.on_gpu(out):
        raise TypeError("out must be the same kind of array as x, and on the same GPU")
    target, stream = CudaArray(library.export(out)), library.stream(x)
    if not filter_cuda(source, target, kernel, options, *stream):
        source = CudaArray(library.export(library.converted(x, source_type)))
        filter_cuda(source, target, kernel, options, *stream)
    return out
