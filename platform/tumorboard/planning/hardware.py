"""What there is to train on, and how it is divided among members."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    cpus: int
    gpus: int = 0
    smallest_node_cpus: int | None = None

    @property
    def devices(self) -> int:
        return self.gpus or self.cpus

    def workers(self, members: int) -> int:
        return max(1, min(members, self.devices, self.cpus))

    def threads_each(self, members: int) -> int:
        """Few enough that all workers fit at once, however the nodes divide the cores."""
        workers, node = self.workers(members), self.smallest_node_cpus or self.cpus
        nodes = max(1, self.cpus // node)
        return max(1, min(node // -(-workers // nodes), 4 if self.gpus else 16))
