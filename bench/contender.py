"""One way of computing a workload, and faltung's own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import faltung
from bench.workloads import Workload

Call: TypeAlias = Callable[[], object]


@dataclass
class Contender:
    """Calls that are ready to be timed."""

    name: str
    calls: Sequence[Call]
    """The same job on different buffers, which are used in turn."""
    result: Callable[[], Any] | None = None
    """What the first call made, shaped like the workload's output. A plain copy has none."""
    border: str = "symmetric"
    """Each peer gets the border that it is fastest with."""
    computes: Workload | None = None
    """The nearest workload that the peer can serve, where that is another."""


Peer: TypeAlias = Callable[[Workload], Iterable[Contender]]
"""Yields nothing for a workload that the library cannot serve, or is far too slow for."""


def in_turn(calls: Sequence[Call]) -> Call:
    """One call that makes all of these."""
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def faltung_call(workload: Workload, x: Any, out: Any = None) -> Call:
    """The call that a user would write."""
    kernel = workload.kernel
    is_widened = workload.output_type != workload.image.dtype
    default_border = "symmetric" if workload.mode == "same" else "constant"
    possible = [
        ("axes", workload.image.axes, x.ndim > 2),
        ("out", out, out is not None),
        ("dtype", "float32", out is None and is_widened and kernel.kind == "whole"),
        ("mode", workload.mode, workload.mode != "same"),
        ("border", workload.border, workload.border != default_border),
        ("stride", workload.stride, workload.stride > 1),
        ("dilation", workload.dilation, workload.dilation > 1),
        ("device", "cuda", workload.from_host),
    ]
    options: dict[str, Any] = {name: value for name, value, is_given in possible if is_given}
    match kernel.kind:
        case "gaussian" | "disk" | "unsharp":
            return partial(getattr(faltung, kernel.kind), x, kernel.size, **options)
        case "log":
            return partial(faltung.laplacian_of_gaussian, x, kernel.size, **options)
        case "box":
            return partial(faltung.box, x, kernel.shape, **options)
        case "separable":
            return partial(faltung.separable, x, *kernel.terms[0], **options)
        case "sobel":
            return partial(faltung.sobel, x, "x", **options)
        case "laplace":
            return partial(faltung.laplace, x, **options)
        case "pad":
            return partial(faltung.pad, x, (workload.before, workload.before), **options)
        case _:
            return partial(faltung.correlate, x, kernel.weights, **options)


def ours(workload: Workload, inputs: Sequence[Any], outputs: Sequence[Any]) -> Contender:
    calls = [faltung_call(workload, x, out) for x, out in zip(inputs, outputs, strict=True)]
    return Contender("faltung", calls, lambda: outputs[0], workload.border)
