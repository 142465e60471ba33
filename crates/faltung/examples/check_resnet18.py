"""Holds the logits of the resnet18 example against ONNX Runtime's, with batch norm unfolded.

pip install onnx onnxruntime pillow safetensors
python check_resnet18.py target/release/examples/resnet18 model.safetensors rocket.jpg [DEVICE]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

TOLERANCE = 1e-3


def reference(weights: dict[str, NDArray[Any]], pixels: NDArray[Any]) -> NDArray[Any]:
    nodes = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def normalised(x: str, convolution: str, norm: str, stride: int = 1) -> str:
        pad = weights[f"{convolution}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{convolution}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", x, *parts)

    x = node("Relu", normalised("input", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", normalised(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = normalised(y, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = normalised(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", node("Add", x, y))
    x = node(
        "Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1
    )

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("input", x)]
    floats = [numpy_helper.from_array(v, k) for k, v in weights.items() if v.dtype == np.float32]
    graph = helper.make_graph(nodes, "resnet18", *ends, floats)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    normal = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return session.run(None, {"input": normal.transpose(2, 0, 1)[None].astype(np.float32)})[0][0]


def main(example: str, weights: str, photograph: str, device: str = "cpu") -> int:
    # Both get the very same pixels, since decoders and resamplers differ.
    square = ImageOps.fit(Image.open(photograph).convert("RGB"), (224, 224))
    expected = reference(load_file(weights), np.asarray(square))
    with tempfile.TemporaryDirectory() as folder:
        square.save(path := Path(folder, "square.png"))
        printed = subprocess.check_output([example, weights, path, device, "1000"], text=True)
    logits = {int(words[1]): float(words[3]) for words in map(str.split, printed.splitlines())}
    difference = max(abs(logits[number] - logit) for number, logit in enumerate(expected))
    print(f"class {expected.argmax()}; the largest difference of a logit is {difference:.1e}")
    return int(not difference < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else __doc__)
