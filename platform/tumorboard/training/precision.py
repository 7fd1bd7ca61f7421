"""Running a network in reduced precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from tumorboard.members.spec import Precision


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def reduced(network: nn.Module, device: torch.device, precision: Precision) -> Iterator[None]:
    if precision == "float32":
        yield
        return
    on_cpu = device.type == "cpu"
    kept_exact = [layer for layer in network.modules() if on_cpu and _slow_in_bfloat16(layer)]
    for layer in kept_exact:
        vars(layer)["forward"] = partial(_in_float32, layer.forward)
    try:
        with torch.autocast(device.type, getattr(torch, precision)):
            yield
    finally:
        for layer in kept_exact:
            del layer.forward


def _slow_in_bfloat16(layer: nn.Module) -> bool:
    """oneDNN's backward pass for these is several times slower than in float32."""
    depthwise = isinstance(layer, nn.Conv2d) and layer.groups > 1
    learns = depthwise and layer.get_parameter("weight").requires_grad
    return learns and (layer.stride != (1, 1) or layer.kernel_size != (3, 3))


def _in_float32(layer: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return layer(batch.float()).to(batch.dtype)
