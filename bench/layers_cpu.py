"""Arrays, the clock and ONNX Runtime, for layers on the CPU."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from bench import cpu
from bench.contender import Contender
from bench.layer_cases import Case, as_nchw, in_layout
from bench.measure import once, wall_seconds

PEER = "ONNX Runtime"
PEER_FUSES = True
ROUNDS = 3
_SAMPLES = 5
# ONNX Runtime's threads spin for less than this after a run.
_SPIN_SECONDS = 0.06
_LINE = 64

describe = cpu.describe
to_numpy = np.asarray
prepared = Case.layer


def noise(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype, copy=False)


def empty(shape: Sequence[int], like: NDArray[Any]) -> NDArray[Any]:
    """Aligned to a cache line, as the tensors of frameworks are."""
    size = int(np.prod(shape)) * like.itemsize
    memory = np.empty(size + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size].view(like.dtype).reshape(shape)


def copies(x: NDArray[Any]) -> list[NDArray[Any]]:
    copy = empty(x.shape, x)
    copy[...] = x
    return [copy]


def timer(contender: Contender) -> Callable[[], list[float]]:
    def rest() -> None:
        time.sleep(_SPIN_SECONDS if contender.name == PEER else 0)

    def turn() -> list[float]:
        estimate = once(cpu, contender.calls[0])
        samples = [wall_seconds(contender.calls, estimate) for _ in range(_SAMPLES)]
        rest()
        return samples

    rest()
    return turn


def peer(case: Case, x: NDArray[Any], layout: str) -> Contender:
    """Conv and Relu, which it fuses. It folds the transpositions into its own reordering."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    row, (source,) = case.row, copies(in_layout(x, layout))
    out = empty(in_layout(np.empty(case.output_shape), layout).shape, x)
    geometry = {"strides": [row.stride] * 2, "pads": [row.padding] * 4, "group": row.groups}
    steps: list[tuple[str, list[str], dict[str, Any]]] = [
        ("Conv", ["weight", "bias"], geometry),
        ("Relu", [], {}),
    ]
    if layout == "nhwc":
        steps.insert(0, ("Transpose", [], {"perm": [0, 3, 1, 2]}))
        steps.append(("Transpose", [], {"perm": [0, 2, 3, 1]}))
    nodes = [
        helper.make_node(kind, [f"t{i}", *constants], [f"t{i + 1}"], **attributes)
        for i, (kind, constants, attributes) in enumerate(steps)
    ]
    first, last = "t0", f"t{len(steps)}"
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info(first, TensorProto.FLOAT, source.shape)],
        [helper.make_tensor_value_info(last, TensorProto.FLOAT, out.shape)],
        [
            numpy_helper.from_array(case.weight, "weight"),
            numpy_helper.from_array(case.bias, "bias"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = faltung.get_threads()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    binding.bind_cpu_input(first, source)
    binding.bind_output(last, "cpu", 0, np.float32, out.shape, out.ctypes.data)
    return Contender(
        PEER, [partial(session.run_with_iobinding, binding)], lambda: as_nchw(out, layout)
    )
