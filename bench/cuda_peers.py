"""CuPy's and PyTorch's ways to compute a workload."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from bench.contender import Call, Contender, in_turn
from bench.kernels import Weights
from bench.resident import is_resident_filter, resident, sharpen, working_type
from bench.workloads import Workload

# Taps for each output, and products in all, beyond which cuFFT is far sooner done.
_MOST_TAPS = 21 * 21
_MOST_PRODUCTS = 2e10


def _tap_count(workload: Workload) -> int:
    return sum(c.size + r.size for c, r in workload.kernel.terms) or workload.kernel.weights.size


def _is_affordable(workload: Workload, taps: int) -> bool:
    # On a tiny image, the launches of a transform take longer than many taps.
    is_tiny = taps * workload.image.size < 1e8
    return is_tiny or (taps <= _MOST_TAPS and taps * workload.image.size <= _MOST_PRODUCTS)


def cupy_ndimage(workload: Workload) -> Iterator[Contender]:
    from cupyx.scipy import ndimage

    if workload.from_host:
        x, (on_gpu, *_) = workload.image.pixels(), resident(workload)[0]
        out = np.ones_like(x)
        yield Contender("CuPy copies alone", [lambda: (on_gpu.set(x), on_gpu.get(out=out))])
    if not is_resident_filter(workload):
        return
    plain = workload.plain()
    image, kernel = plain.image, plain.kernel
    origins = [before - span // 2 for before, span in zip(plain.before, plain.span, strict=True)]

    def one_pass(weights: Weights, x: Any, out: Any) -> Call:
        """Its named filters are such passes too, after making their weights on each call."""
        taps = cupy.asarray(image.in_own_axes(weights[None, :, :, None]), working_type(plain))
        origin = [0] * x.ndim
        for axis, side, shift in zip(image.axes, weights.shape, origins, strict=True):
            origin[axis] = shift * (side > 1)
        return partial(ndimage.correlate, x, taps, out, "nearest", origin=origin)

    def two_passes(column: Weights, row: Weights, x: Any, out: Any) -> Call:
        between = cupy.empty_like(out)
        return in_turn([one_pass(column[:, None], x, between), one_pass(row[None], between, out)])

    def separable(x: Any, out: Any) -> Call:
        if kernel.kind == "unsharp":
            blur = two_passes(kernel.bell, kernel.bell, x, out)
            return in_turn([blur, sharpen(x, out)])
        calls = [two_passes(*plain.terms[0], x, out)]
        for term in plain.terms[1:]:
            more = cupy.empty_like(out)
            calls += [two_passes(*term, x, more), partial(cupy.add, out, more, out)]
        return in_turn(calls)

    is_sharpened = kernel.kind == "unsharp" and plain.dilation == 1
    ways = {}
    if (plain.terms or is_sharpened) and _is_affordable(plain, sum(plain.span)):
        ways["CuPy separable"] = separable
    if (not ways or plain.weights.size <= 7 * 7) and _is_affordable(plain, plain.weights.size):
        ways["CuPy"] = lambda x, out: one_pass(plain.weights, x, out)
    inputs, outputs = resident(plain) if ways else ([], [])
    for name, way in ways.items():
        yield Contender(name, list(map(way, inputs, outputs)), lambda: outputs[0], "nearest", plain)


def pytorch(workload: Workload) -> Iterator[Contender]:
    """It alone has strides and dilations, and takes a stack at once with a tuned kernel."""
    image, kernel = workload.image, workload.kernel
    is_special = workload.stride > 1 or workload.dilation > 1 or image.planes > 1
    is_convolved = is_special and len(kernel.terms) < 2 and workload.group == "sweep"
    if kernel.kind != "pad" and not (
        is_convolved and _is_affordable(workload, _tap_count(workload))
    ):
        return
    import torch
    from torch.nn.functional import conv2d, pad

    tensors = [torch.from_dlpack(x) for x in resident(workload)[0]]
    if kernel.kind == "pad":
        calls = [partial(pad, x, workload.before * 2) for x in tensors]
        yield Contender("PyTorch", calls, calls[0], "constant")
        return
    torch.backends.cudnn.allow_tf32 = False
    working = getattr(torch, working_type(workload).__name__)
    output = getattr(torch, workload.output_type.name)
    stride, (above, left) = workload.stride, workload.before
    passes = [(kernel.weights, (stride, stride), (above, left))]
    for column, row in kernel.terms:
        passes = [(column[:, None], (stride, 1), (above, 0)), (row[None], (1, stride), (0, left))]
    layers = [
        (torch.tensor(w, dtype=working, device="cuda").repeat(image.channels, 1, 1, 1), *rest)
        for w, *rest in passes
    ]
    height, width = (workload.output_shape[axis] for axis in image.axes)

    def call(x: Any) -> Any:
        """It is spared rounding and saturating."""
        x = image.in_four_axes(x).permute(0, 3, 1, 2).to(working)
        for weights, strides, padding in layers:
            x = conv2d(x, weights, None, strides, padding, workload.dilation, image.channels)
        return image.in_own_axes(x[:, :, :height, :width].to(output).permute(0, 2, 3, 1))

    # While its latest results live, it writes to as many buffers in turn as the others do.
    latest: deque[Any] = deque(maxlen=len(tensors) - 1)
    kept = [partial(lambda x: latest.append(call(x)), x) for x in tensors]
    yield Contender("PyTorch", kept, partial(call, tensors[0]), "constant")
