"""Quantising an exported member to int8."""

import logging
import warnings
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import INT8_FILE, ONNX_FILE


def quantise(folder: Path, images: np.ndarray) -> None:
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        remaining = iter(images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            image = next(self.remaining, None)
            return None if image is None else {"image": image[None]}

    source, target = folder / ONNX_FILE, folder / INT8_FILE
    nodes = onnx.load(source).graph.node
    computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
    onnxruntime.set_default_logger_severity(4)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            if any(node.op_type == "Softmax" for node in nodes):
                # A transformer's activations have outliers, so they are scaled as they come.
                quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True)
                return
            convolutions = [node for node in nodes if node.op_type == "Conv"]
            # By their weights, as a mirror image goes through each layer a second time.
            outer = {convolutions[0].input[1], convolutions[-1].input[1]}
            ends = [node.name for node in convolutions if node.input[1] in outer]
            # A small constant that keeps a divisor from zero would be rounded away.
            offsets = [n.name for n in nodes if n.op_type == "Add" and {*n.input} - computed]
            quantization.quantize_static(
                source,
                target,
                Images(),
                op_types_to_quantize=["Conv", "Add", "Relu", "Clip"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=[*ends, *offsets],
            )
    finally:
        logging.disable(logging.NOTSET)
