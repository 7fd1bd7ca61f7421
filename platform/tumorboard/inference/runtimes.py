"""Ways to run a member. A runtime is any callable from a float32 batch to logits."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import nn

Runtime = Callable[[np.ndarray], np.ndarray]


class OnnxRuntime:
    def __init__(self, model: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Idle members would otherwise spin on the cores that the busy one needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"image": batch})[0]


class TorchRuntime:
    def __init__(self, network: "nn.Module", device: str = "cpu") -> None:
        self._network, self._device = network.to(device).eval(), device
        # Some networks hook their own layers for the length of a call.
        self._lock = threading.Lock()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        import torch

        with self._lock, torch.no_grad():
            return self._network(torch.from_numpy(batch).to(self._device)).cpu().numpy()
