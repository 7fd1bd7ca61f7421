"""The device that Ray has reserved for this worker."""

import os
from typing import TYPE_CHECKING

import ray

from tumorboard.errors import TumorboardError

if TYPE_CHECKING:
    import torch


def reserved_device() -> "torch.device":
    import torch

    if not (cards := ray.get_gpu_ids()):
        return torch.device("cpu")
    # Workers of one group may see each other's cards.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    card = str(cards[0])
    device = torch.device("cuda", visible.index(card) if card in visible else int(card))
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).add_(1).item()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise TumorboardError(
            f"The node {ray.util.get_node_ip_address()} has a GPU that PyTorch {torch.__version__} "
            f"cannot use: {cause}. Mend its driver or PyTorch. To train on the cores instead, set "
            "CUDA_VISIBLE_DEVICES to nothing where Ray starts."
        ) from error
    torch.backends.cudnn.benchmark = True
    return device
