"""What a Ray Train worker does: take work items until the queue is empty.

Ray Train's controller imports this module too, so PyTorch is imported only where it is used.
"""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
import ray.train

from tumorboard.folders import EXAMPLES, trim_cache
from tumorboard.pipeline.devices import reserved_device
from tumorboard.pipeline.work_queue import Attempt, WorkerReport
from tumorboard.training.failures import TrainingError, explained

_LOST_PARTNER = re.compile("gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)


def work(config: dict[str, Any]) -> None:
    """All that is slow to start happens before an item is taken, so that none is charged for it."""
    import torch
    import torch._dynamo  # the optimiser imports it

    from tumorboard.training.distributed import ProcessGroup

    queue, run, transfer = config["queue"], config["run"], config["transfer"]
    device, context = reserved_device(), ray.train.get_context()
    torch.set_num_threads(int(config["scaling"].resources["CPU"]))
    torch.set_flush_denormal(True)
    if file := config.get("rendezvous"):
        backend = "nccl" if device.type == "cuda" else "gloo"
        ranks = {"world_size": context.get_world_size(), "rank": context.get_world_rank()}
        torch.distributed.init_process_group(backend, file.as_uri(), **ranks)
    group = ProcessGroup()

    def take() -> bytes:
        node = ray.get_runtime_context().get_node_id()
        while (attempt := ray.get(queue.take.remote(run, node))) is True:
            time.sleep(0.05)
        return ray.cloudpickle.dumps(attempt)

    def time_left() -> float:
        return ray.get(queue.time_left.remote(run))

    with ExitStack() as held:
        held.callback(trim_cache)
        try:
            copies = {
                shard: held.enter_context(transfer.mirrored(shard.parent, EXAMPLES)) / shard.name
                for shard in config["shards"]
            }
        except OSError as error:
            raise explained("the cache", error, []) from error
        group.barrier()
        while attempt := ray.cloudpickle.loads(group.broadcast(take() if group.is_first else b"")):
            try:
                _attempt(attempt, copies, device, time_left, transfer)
                _report(WorkerReport())
            except Exception as error:
                failure = explained(attempt.name, error, attempt.retries)
                if group.size > 1 and _LOST_PARTNER.search(str(error)):
                    raise
                # In a group the others may be waiting for gradients, so the run must end.
                if group.size > 1 or not isinstance(failure, TrainingError):
                    raise failure from None
                _report(WorkerReport(failure=str(failure)))


def _attempt(
    attempt: Attempt,
    copies: dict[Path, Path],
    device: Any,
    time_left: Callable[[], float],
    transfer: Any,
) -> None:
    import torch

    item = ray.get(attempt.item).after(attempt.retries).reading(copies)
    item.workspace.check_reachable(ray.util.get_node_ip_address())
    # Apple's GPU lacks operations that volumes need.
    if device.type == "cpu" and len(item.config.window) == 2 and torch.backends.mps.is_available():
        device = torch.device("mps")
    item.run(
        device, time_left, lambda one: _report(WorkerReport(one)), transfer.writing, attempt.retries
    )


def _report(report: WorkerReport) -> None:
    ray.train.report({"report": report})
