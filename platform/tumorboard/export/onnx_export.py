"""Saving a member as weights and as ONNX, and proving that the two agree."""

import warnings
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from tumorboard.bundles.manifest import ONNX_FILE, WEIGHTS_FILE
from tumorboard.errors import TumorboardError
from tumorboard.inference.runtimes import OnnxRuntime, TorchRuntime

_TOLERANCE = 2e-3


def export_member(name: str, network: nn.Module, examples: np.ndarray, folder: Path) -> float:
    """Returns the largest gap between ONNX and PyTorch, relative to the size of the logits.

    The network is left on the CPU. The trace uses one example and the check uses all, which shows
    that any batch size works.
    """
    folder.mkdir(parents=True, exist_ok=True)
    network = network.cpu().eval()
    weights = {key: value.contiguous().clone() for key, value in network.state_dict().items()}
    save_file(weights, folder / WEIGHTS_FILE)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # The tracing exporter is some 20 times faster, and writes no source paths in the file.
            torch.onnx.export(
                network,
                (torch.from_numpy(examples[:1]),),
                folder / ONNX_FILE,
                dynamo=False,
                opset_version=18,
                input_names=["image"],
                output_names=["logits"],
                dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            )
        compiled = OnnxRuntime(folder / ONNX_FILE, torch.get_num_threads())(examples)
    except OSError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise TumorboardError(f"Member '{name}' cannot be exported to ONNX: {cause}") from error
    expected = TorchRuntime(network)(examples)
    gap = np.inf
    if compiled.shape == expected.shape:
        gap = float(np.abs(compiled - expected).max() / max(1, np.abs(expected).max()))
    if not gap <= _TOLERANCE:
        raise TumorboardError(
            f"Member '{name}' gives other answers in ONNX than in PyTorch (off by {gap:.2g}). "
            "Its forward pass must not branch on the data or on the batch size."
        )
    return gap
