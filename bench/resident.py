"""Arrays in GPU memory, and the small steps that a peer's user adds to its filters."""

from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np

from bench.contender import Call
from bench.images import Image
from bench.workloads import Workload

BUFFERS = 4
"""For a large image, they are together far larger than the L2 cache."""

_sharpen = cupy.ElementwiseKernel(
    "T x, float64 least, float64 most", "T y", "y = min(max(2.0 * x - y, least), most)", "sharpen"
)


def sharpen(x: Any, blurred: Any) -> Call:
    """Turns a blur into an unsharp mask."""
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    return partial(_sharpen, x, float(limits.min), float(limits.max), blurred)


@lru_cache(2)
def _inputs(image: Image) -> list[Any]:
    # Its pool would otherwise grow by a block for each size.
    if (pool := cupy.get_default_memory_pool()).free_bytes() > 2**31:
        pool.free_all_blocks()
    return [image.make(cupy) for _ in range(BUFFERS)]


def resident(workload: Workload) -> tuple[list[Any], list[Any]]:
    """Shared inputs, and new outputs."""
    inputs = _inputs(workload.image)
    return inputs, [cupy.zeros(workload.output_shape, workload.output_type) for _ in inputs]


def is_resident_filter(workload: Workload) -> bool:
    return workload.kernel.kind != "pad" and not workload.from_host


def working_type(workload: Workload) -> Any:
    """The narrowest floats that hold the image's values."""
    return cupy.float64 if workload.image.type in ("i32", "f64") else cupy.float32
