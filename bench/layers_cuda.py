"""Arrays, graph replay and cuDNN, all through PyTorch, for layers on the GPU."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import faltung
from bench.contender import Call, Contender
from bench.layer_cases import Case, in_layout

PEER = "cuDNN"
PEER_FUSES = False
ROUNDS = 1
_BUFFERS = 4
_REPLAYS = 7
_SHORT_SECONDS = 100e-6
_SHORT_CALLS = 32

# The default stream cannot record a graph.
_STREAM = torch.cuda.Stream()
torch.cuda.set_stream(_STREAM)
torch.backends.cudnn.benchmark = True


def describe() -> str:
    return f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"


def to_numpy(x: Any) -> NDArray[Any]:
    return np.asarray(x.cpu().numpy())


def prepared(case: Case, layout: str) -> faltung.Conv2d:
    """A layer whose kernels are compiled. If that fails, it fails again where it is reported."""
    layer = case.layer(layout)
    with torch.cuda.stream(_STREAM), suppress(RuntimeError, ValueError):
        x = torch.zeros(case.input_shape, dtype=getattr(torch, case.column.dtype), device="cuda")
        layer(in_layout(x, layout))
    return layer


def noise(shape: Sequence[int], dtype: str) -> Any:
    torch.manual_seed(0)
    return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")


def empty(shape: Sequence[int], like: Any) -> Any:
    return like.new_full(shape, float("nan"))


def copies(x: Any) -> list[Any]:
    return [x.clone(memory_format=torch.contiguous_format) for _ in range(_BUFFERS)]


def _replays(calls: Sequence[Call], count: int, replays: int) -> list[float]:
    """The time of one call in each replay of a graph of `count` calls."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for call in islice(cycle(calls), count):
            call()
    finally:
        graph.capture_end()
    # The first replay is not timed; while it runs, the others queue up.
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 / count for start, end in pairwise(events)]


def timer(contender: Contender) -> Callable[[], list[float]]:
    def turn() -> list[float]:
        samples = _replays(contender.calls, _BUFFERS, _REPLAYS)
        is_short = min(samples) < _SHORT_SECONDS
        return _replays(contender.calls, _SHORT_CALLS, _REPLAYS) if is_short else samples

    return turn


def peer(case: Case, x: Any, layout: str) -> Contender:
    """The bare convolution, autotuned."""
    torch.backends.cudnn.allow_tf32 = case.column.type == "tf32"
    order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    weight, row = torch.from_numpy(case.weight).cuda().clone(memory_format=order), case.row
    inputs = [x.clone(memory_format=order) for _ in range(_BUFFERS)]
    outputs: dict[int, Any] = {}

    def convolve(i: int) -> None:
        # Keeping the results makes the allocator rotate among buffers, as faltung's calls do.
        outputs[i] = torch.conv2d(inputs[i], weight, None, row.stride, row.padding, 1, row.groups)

    return Contender(PEER, [partial(convolve, i) for i in range(_BUFFERS)], lambda: outputs[0])
