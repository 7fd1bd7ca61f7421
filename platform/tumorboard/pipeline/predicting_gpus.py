"""Whether workers that predict should ask Ray for a GPU."""

from typing import Any

import ray

from tumorboard.inference.backends import can_use_cuda
from tumorboard.planning.hardware import Hardware

# Reading and preprocessing take a worker longer than its networks do, so several share a card.
_WORKERS_ON_A_CARD = 4


def gpu_share(hardware: Hardware) -> float:
    """Of one card, for each worker. Zero unless a GPU node can run ONNX models on its card."""
    if not hardware.gpus:
        return 0
    ask: Any = ray.remote(num_gpus=1 / _WORKERS_ON_A_CARD, max_calls=1)(lambda: can_use_cuda())
    return ray.get(ask.remote()) / _WORKERS_ON_A_CARD
