"""Ways to run a member. A runtime is any callable from a float32 batch to logits.

A network with several outputs gives them flattened, and side by side in one row for each image.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tumorboard.errors import TumorboardError

if TYPE_CHECKING:
    from torch import nn

Runtime = Callable[[np.ndarray], np.ndarray]
CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


def onnx_session(model: Path | bytes, threads: int, provider: str = CPU_PROVIDER) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle members would otherwise spin on the cores that the busy one needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider == CUDA_PROVIDER:
        onnxruntime.preload_dlls()  # or it would not find the CUDA libraries that pip installed
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
    # A provider that fails to load is left out with no error, and the CPU takes its place.
    if provider not in session.get_providers():
        raise TumorboardError(
            f"ONNX Runtime could not load {provider}. It needs onnxruntime-gpu in place of "
            "onnxruntime, and the CUDA libraries and driver that that was built for."
        )
    return session


def _side_by_side(outputs: Sequence[np.ndarray]) -> np.ndarray:
    if len(outputs) == 1:
        return outputs[0]
    return np.concatenate([one.reshape(len(one), -1) for one in outputs], axis=1)


class OnnxRuntime:
    def __init__(self, model: Path | bytes, threads: int, provider: str = CPU_PROVIDER) -> None:
        self._session = onnx_session(model, threads, provider)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return _side_by_side(self._session.run(None, {"image": batch}))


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
            return _side_by_side(request.infer([batch]).to_tuple())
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
