"""The workers that train one network together. Most often there is only one."""

from typing import TypeVar

import torch
from torch import distributed, nn

Value = TypeVar("Value")


class Team:
    def __init__(self, alone: bool = False) -> None:
        joined = not alone and distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def agree(self, value: Value) -> Value:
        """The leader's value. Only the leader reads the clock, so all take the same steps."""
        parcel = [value]
        if self.size > 1:
            distributed.broadcast_object_list(parcel)
        return parcel[0]

    def mean(self, value: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value / self.size

    def share(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
