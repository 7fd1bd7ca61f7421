"""The workers that train one network together. Most often there is only one."""

from typing import TypeVar

import torch
from torch import distributed, nn

Value = TypeVar("Value")


class ProcessGroup:
    def __init__(self, alone: bool = False) -> None:
        joined = not alone and distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def own_part(self) -> slice:
        return slice(self.rank, None, self.size)

    def broadcast(self, value: Value) -> Value:
        """The first worker's value. Only its clock counts, so all take the same steps."""
        holder = [value]
        if self.size > 1:
            distributed.broadcast_object_list(holder)
        return holder[0]

    def barrier(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def mean(self, value: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value / self.size

    def data_parallel(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
