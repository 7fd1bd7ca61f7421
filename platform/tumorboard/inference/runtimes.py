"""Ways to run a member. A runtime is any callable from a float32 batch to logits."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import nn

Runtime = Callable[[np.ndarray], np.ndarray]


def onnx_session(model: Path | bytes, threads: int, provider: str = "CPUExecutionProvider") -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle members would otherwise spin on the cores that the busy one needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, [provider])


class OnnxRuntime:
    def __init__(
        self, model: Path | bytes, threads: int, provider: str = "CPUExecutionProvider"
    ) -> None:
        self._session = onnx_session(model, threads, provider)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"image": batch})[0]


def one_by_one(runtime: Runtime) -> Runtime:
    """No slower on a CPU, and a scan's answer cannot depend on the others in its batch."""
    return lambda batch: np.concatenate([runtime(image[None]) for image in batch])


def backed_by(runtime: Runtime, exact: Callable[[], Runtime]) -> Runtime:
    """Reduced precision can overflow on a rare scan, which then gets the exact answer."""
    load = cache(exact)

    def run(batch: np.ndarray) -> np.ndarray:
        logits = runtime(batch)
        if (failed := ~np.isfinite(logits).reshape(len(logits), -1).all(1)).any():
            logits[failed] = load()(batch[failed])
        return logits

    return run


def _openvino() -> ModuleType:
    # Its converter reports to its makers when imported. Without it the package loads all the same.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVinoRuntime:
    """For batches of one."""

    def __init__(self, model: Path, shape: tuple[int, ...], threads: int, precision: str) -> None:
        core = _openvino().Core()
        graph = core.read_model(model)
        graph.reshape([1, *shape])
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
            "ENABLE_CPU_PINNING": False,
        }
        self._compile = lambda: core.compile_model(graph, "CPU", settings).create_infer_request()
        # A compiled model runs one request at a time, so each caller that overlaps gets its own.
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._idle.put(self._compile())

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = self._compile()
        try:
            return request.infer([batch])[0]
        finally:
            self._idle.put(request)


class TorchRuntime:
    def __init__(self, network: "nn.Module", device: str = "cpu") -> None:
        self._network, self._device = network.to(device).eval(), device
        # Some networks hook their own layers for the length of a call.
        self._lock = threading.Lock()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        import torch

        with self._lock, torch.no_grad():
            return self._network(torch.from_numpy(batch).to(self._device)).cpu().numpy()
