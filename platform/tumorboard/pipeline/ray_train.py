"""Training many networks at once on Ray Train, seen from the driver."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ray

from tumorboard.errors import TumorboardError
from tumorboard.pipeline import ray_internals
from tumorboard.pipeline.cluster import beside_the_driver
from tumorboard.pipeline.executor import SECONDS_TO_WAIT_FOR_WORKERS, no_worker, ship
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.train_runs import Scaling, TrainRuns
from tumorboard.pipeline.work_queue import Status, rounds_for
from tumorboard.planning.hardware import Hardware
from tumorboard.reports.tensorboard import tensorboard_log
from tumorboard.training.progress import Progress
from tumorboard.training.work_item import WorkItem

_SECONDS_TO_WIND_DOWN = 5
_SECONDS_OF_GRACE = 30
_SMALL_WEIGHTS, _SMALL_BATCH_VOXELS = 30e6, 32 * 256**2
_TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.4",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES": "1",
}

Queue = tuple[list[WorkItem], Scaling]


def queues_for(items: Sequence[WorkItem], hardware: Hardware) -> list[Queue]:
    """Larger groups go first and alone, so that none waits behind lone workers for ever."""
    queues = []
    for size in sorted({item.workers for item in items}, reverse=True):
        alike = [item for item in items if item.workers == size]
        wanted, small = size * len(alike), size == 1 and all(map(_is_small, alike))
        runs = hardware.workers(wanted, small) // size
        queues.append((alike, Scaling(runs, size, hardware.resources(wanted, small))))
    return queues


def rounds_of(queues: Sequence[Queue]) -> int:
    return sum(rounds_for(len(items), scaling.runs) for items, scaling in queues)


def run_items(
    run: Run, items: Sequence[WorkItem], deadline: float = math.inf, trained: Collection[str] = ()
) -> dict[str, str]:
    """By the `time.monotonic()` deadline. Returns the items that were left out, and why."""
    left_out: dict[str, str] = {}
    queues, started = queues_for(items, run.hardware), time.monotonic()
    names = [item.config.name for item in items]
    with run.screen.bars(names) as bars, tensorboard_log(run.job.tensorboard) as log:

        def show(states: Mapping[str, Progress]) -> None:
            bars({name: (state.done, state.loss) for name, state in states.items()})
            log(states)

        while queues:
            (alike, scaling), *queues = queues
            shipped = {item.config.name: ship(item) for item in alike}
            configs = (one.config for item in alike for one in item.validations.values())
            caches = [one.cache for one in (*configs, *(item.config for item in alike))]
            shards = {shard for cache in caches for shard in cache.shards}
            queue: Any = (
                ray.remote(TrainRuns)
                .options(**beside_the_driver(), runtime_env={"env_vars": _TRAIN_SETTINGS})
                .remote(shipped, deadline, rounds_of(queues), trained)
            )
            try:
                ray.get(queue.launch.remote(scaling, run.transfer, shards, run.scratch))
                left_out |= _follow(queue, len(alike), scaling, deadline, show).left_out
            finally:
                _dismiss(queue)
    run.seconds["training"] = round(time.monotonic() - started, 2)
    return left_out


def _follow(
    queue: Any,
    items: int,
    scaling: Scaling,
    deadline: float,
    on_progress: Callable[[Mapping[str, Progress]], None],
) -> Status:
    status, idle_since = Status(), time.monotonic()
    while len(status.finished) + len(status.left_out) < items:
        time.sleep(0.2)
        status = ray.get(queue.status.remote())
        if status.error:
            raise TumorboardError(status.error)
        on_progress(status.progress)
        idle_since = time.monotonic() if status.held else idle_since
        late = max(deadline, idle_since) + _SECONDS_OF_GRACE
        if time.monotonic() > min(late, idle_since + SECONDS_TO_WAIT_FOR_WORKERS):
            raise no_worker(scaling.resources)
    # A run that ends by itself withdraws its request for nodes.
    until = time.monotonic() + _SECONDS_TO_WIND_DOWN
    while ray.get(queue.running.remote()) and time.monotonic() < until:
        time.sleep(0.1)
    return status


def _is_small(item: WorkItem) -> bool:
    weights = sum(weight.numel() for weight in item.network.parameters())
    voxels = item.config.batch_size * math.prod(item.config.window)
    return weights <= _SMALL_WEIGHTS and voxels <= _SMALL_BATCH_VOXELS


def _dismiss(queue: Any) -> None:
    controllers: set[str] = set()
    with suppress(ray.exceptions.RayError):
        controllers = ray.get(queue.controllers.remote(), timeout=_SECONDS_OF_GRACE)
    ray.kill(queue)
    if controllers:
        ray_internals.release(controllers)
