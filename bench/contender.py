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
    """As `numpy.pad` names it. Each peer gets the border that it is fastest with."""
    computes: Workload | None = None
    """The nearest workload that the peer can serve, where that is another."""


Peer: TypeAlias = Callable[[Workload], Iterable[Contender]]
"""Yields nothing for a workload that the library cannot serve, or is far too slow for."""


def faltung_call(workload: Workload, x: Any, out: Any = None) -> Call:
    """The call that a user would write."""
    options: dict[str, Any] = {}
    if x.ndim > 2:
        options["axes"] = workload.image.axes
    if out is not None:
        options["out"] = out
    if workload.valid:
        options["mode"] = "valid"
    if workload.from_host:
        options["device"] = "cuda"
    size = workload.size
    match workload.kind:
        case "dense":
            return partial(faltung.correlate, x, workload.weights, **options)
        case "gaussian":
            return partial(faltung.gaussian, x, size, **options)
        case "box":
            return partial(faltung.box, x, size, **options)
        case "pad":
            return partial(faltung.pad, x, ((size, size), (size, size)), **options)


def ours(workload: Workload, inputs: Sequence[Any], outputs: Sequence[Any]) -> Contender:
    calls = [faltung_call(workload, x, out) for x, out in zip(inputs, outputs, strict=True)]
    border = "constant" if workload.kind == "pad" else "symmetric"
    return Contender("faltung", calls, lambda: outputs[0], border)
