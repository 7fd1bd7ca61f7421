"""Grad-CAM (Selvaraju et al. 2017) from a member's ONNX graph, with no PyTorch.

Grad-CAM weighs each channel by the class's mean gradient, and sums the channels at each place. That
sum is also the rate at which the class's logit changes when the place's features are added
everywhere. So it is found by running the end of the network once for each place.
"""

import math
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import ONNX_FILE, Panel, member_folder
from tumorboard.inference.runtimes import onnx_session
from tumorboard.preprocess.preprocessing import Placement
from tumorboard.preprocess.resample import resize
from tumorboard.workers import usable_cores

_NUDGE = 0.01
_LAST_NODES = 80
_MOST_PLACES = 1024


class GradCam:
    def __init__(self, file: Path, shape: tuple[int, ...]) -> None:
        """Raises LookupError for a network with no map of features."""
        import onnx

        model = onnx.load(file)
        if len(model.graph.output) > 1:  # the others are those of members that share its weights
            model = onnx.utils.Extractor(model).extract_model(["image"], ["logits"])
        image = np.ones((1, *shape), np.float32)
        self._tokens, candidates = _candidates(model.graph)
        probe = _with_outputs(model, candidates)
        values = onnx_session(probe.SerializeToString(), 1).run(candidates, {"image": image})
        suitable = (
            name
            for name, value in zip(candidates, values, strict=True)
            if value.ndim == (3 if self._tokens else image.ndim)
            and len(value) == 1
            and value.dtype == np.float32
            and min(value.shape[1:]) > 1
        )
        if (name := next(suitable, None)) is None:
            raise LookupError("no feature map")
        self._name = name
        model.graph.value_info.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        )
        parts = onnx.utils.Extractor(model)
        self._start, self._end = (
            onnx_session(parts.extract_model(*ends).SerializeToString(), usable_cores())
            for ends in ((["image"], [name]), (["image", name], ["logits"]))
        )

    def __call__(self, image: np.ndarray, target: int, classes: int) -> np.ndarray:
        """A coarse map over the window, from 0 to 1."""
        inputs = {"image": image[None].astype(np.float32)}
        features = self._start.run(None, inputs)[0]
        if self._tokens:
            side = math.isqrt(features.shape[1])
            extra = features.shape[1] - side * side
            grid = features[0, extra:].T.reshape(-1, side, side)
        else:
            grid = features[0]
        coarsest = int(_MOST_PLACES ** (1 / (grid.ndim - 1)))
        grid = resize(grid, [min(side, coarsest) for side in grid.shape[1:]])

        def lead(vector: np.ndarray) -> float:
            nudged = features.copy()
            if self._tokens:
                nudged[0, extra:] += _NUDGE * vector
            else:
                nudged += _NUDGE * vector.reshape(-1, *[1] * (grid.ndim - 1))
            logits = self._end.run(None, inputs | {self._name: nudged})[0][0, :classes]
            return logits[target] - logits.mean()

        vectors = grid.reshape(len(grid), -1).T
        rates = np.array([lead(vector) for vector in vectors]) - lead(0 * vectors[0])
        heat = rates.clip(0).reshape(grid.shape[1:])
        return heat / (heat.max() or 1)


def _candidates(graph: Any) -> tuple[bool, list[str]]:
    """Whether the features are tokens, and the tensors that might hold them, best first."""
    nodes = list(graph.node)
    kinds = [node.op_type for node in nodes]
    if "Softmax" in kinds and "LayerNormalization" in kinds:
        # What enters the last attention; after it, patches no longer reach the class token.
        before = nodes[: len(kinds) - kinds[::-1].index("Softmax")]
        return True, [node.input[0] for node in before if node.op_type == "LayerNormalization"][-1:]
    pooling = ("GlobalAveragePool", "ReduceMean", "ReduceMax", "AveragePool", "Flatten", "Reshape")
    pooled = [node.input[0] for node in nodes[-_LAST_NODES:] if node.op_type in pooling]
    return False, [name for name in dict.fromkeys(pooled[::-1]) if name != "image"]


def _with_outputs(model: Any, names: list[str]) -> Any:
    import onnx

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return copy


class Explainer:
    """Explains a class by the weightiest network that ran and has a map of features."""

    def __init__(self, bundle: Bundle) -> None:
        @cache
        def for_member(name: str, shape: tuple[int, ...]) -> GradCam | None:
            try:
                return GradCam(bundle.file(f"{member_folder(name)}/{ONNX_FILE}"), shape)
            except Exception:  # a graph that cannot be cut still answers, without a map
                return None

        self._for_member, self._lock = for_member, threading.Lock()

    def on_scan(
        self,
        panel: Panel,
        weights: Mapping[str, float],
        image: np.ndarray,
        placement: Placement,
        target: int,
    ) -> np.ndarray | None:
        ran = [name for name in panel.networks if name in weights]
        for name in sorted(ran, key=lambda name: -weights[name]):
            with self._lock:
                grad_cam = self._for_member(name, image.shape)
            if grad_cam:
                heat = grad_cam(image, target, len(panel.task.outputs))
                return placement.undo(resize(heat[None], image.shape[1:]))[0]
        return None
