"""What there is to train on, and how it is divided among members."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from tumorboard.errors import TumorboardError

_MOST_ON_A_CARD = 4


class Speed(NamedTuple):
    """GFLOPS on one core or card."""

    exact: float
    reduced: float
    """In the fastest precision."""


# For nodes that have yet to start: a modest card, and an AVX2 core.
ASSUMED = {True: Speed(4000, 20_000), False: Speed(70, 70)}


def measure_speed(on_gpu: bool = False) -> Speed:
    import torch

    from tumorboard.training.precision import cpu_has_bfloat16

    device, side = ("cuda", 4096) if on_gpu else ("cpu", 512)
    kinds = [torch.float32]
    if on_gpu or cpu_has_bfloat16():
        kinds.append(torch.float16 if on_gpu else torch.bfloat16)
    threads, rates = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        for kind in kinds:
            matrix, times = torch.ones(side, side, dtype=kind, device=device), []
            for _ in range(12):
                started = time.perf_counter()
                (matrix @ matrix)[0, 0].item()
                times.append(time.perf_counter() - started)
            rates.append(2 * side**3 / min(times) / 1e9)
    finally:
        torch.set_num_threads(threads)
    # Small networks keep a card far from its peak.
    return Speed(rates[0] / 8, max(rates) / 8) if on_gpu else Speed(rates[0], max(rates))


@dataclass(frozen=True)
class Hardware:
    """All that the cluster has, or can grow to."""

    cpus: int
    gpus: int = 0
    smallest_node_cpus: int | None = None

    @property
    def devices(self) -> int:
        return min(self.gpus or self.cpus, self.cpus)

    def check_fit(self, name: str, workers: int) -> None:
        if workers > self.devices:
            raise TumorboardError(
                f"Member '{name}' asks for {workers} workers with a "
                f"{'GPU' if self.gpus else 'CPU core'} each, and the cluster has at most "
                f"{self.devices}. Lower its `workers`, or let the cluster grow."
            )

    def on_a_card(self, members: int, small: bool = False) -> int:
        """Small members leave most of a card idle, so they share one."""
        if not (self.gpus and small):
            return 1
        return max(1, min(_MOST_ON_A_CARD, math.ceil(members / self.gpus), self.cpus // self.gpus))

    def workers(self, members: int, small: bool = False) -> int:
        return max(1, min(members, self.devices * self.on_a_card(members, small)))

    def threads_each(self, members: int, small: bool = False) -> int:
        """Few enough that all workers fit at once, however the nodes divide the cores."""
        workers, node = self.workers(members, small), self.smallest_node_cpus or self.cpus
        nodes = max(1, self.cpus // node)
        return max(1, min(node // -(-workers // nodes), 4 if self.gpus else 16))

    def resources(self, members: int, small: bool = False) -> dict[str, float]:
        """What each worker reserves."""
        card = {"GPU": math.floor(100 / self.on_a_card(members, small)) / 100} if self.gpus else {}
        return {"CPU": self.threads_each(members, small)} | card
