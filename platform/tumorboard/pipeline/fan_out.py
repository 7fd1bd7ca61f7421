"""Training many members at once on Ray Train, seen from the driver."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle

from tumorboard.errors import TumorboardError
from tumorboard.members.user_models import modules_from_files
from tumorboard.pipeline.dispatcher import Dispatcher, Status
from tumorboard.pipeline.worker import Unit, work
from tumorboard.planning.hardware import Hardware
from tumorboard.training.lesson import Outcome

_SECONDS_TO_WIND_DOWN = 3
_SECONDS_TO_WAIT_FOR_WORKERS = 600
_BRISK_TRAIN = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# Without these, glibc returns each large tensor to the system and faults its pages in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def train_units(
    units: Sequence[Unit],
    hardware: Hardware,
    deadline: float | None,
    storage: Path,
    on_progress: Callable[[Mapping[str, tuple[float, float]]], None],
) -> dict[str, tuple[Outcome, float]]:
    """Each member's outcome and export gap, by the `time.monotonic()` deadline."""
    queue = [(unit.lesson.name, ship(unit)) for unit in units]
    resources = worker_resources(units[0], hardware)
    variables = _KEEP_MEMORY | {"OMP_NUM_THREADS": str(units[0].threads)}
    dispatcher: Any = (
        ray.remote(Dispatcher)
        .options(num_cpus=0, runtime_env={"env_vars": _BRISK_TRAIN})
        .remote(queue, hardware.workers(len(units)))
    )
    try:
        _status(dispatcher)
        seconds = None if deadline is None else deadline - time.monotonic()
        ray.get(dispatcher.launch.remote(work, seconds, resources, variables, str(storage)))
        give_up = time.monotonic() + _SECONDS_TO_WAIT_FOR_WORKERS
        give_up = min(give_up, deadline + 30) if deadline else give_up
        while len((status := _status(dispatcher)).results) < len(units):
            if status.error:
                raise TumorboardError(status.error)
            if not status.progress and time.monotonic() > give_up:
                raise TumorboardError(
                    f"No worker with {resources} came free in time. Is the cluster busy?"
                )
            on_progress(status.progress)
            time.sleep(0.5)
        on_progress(status.progress)
        # A run that is still waiting for its resources is not waited for.
        patience = time.monotonic() + _SECONDS_TO_WIND_DOWN
        while _status(dispatcher).runs_left and time.monotonic() < patience:
            time.sleep(0.1)
        return status.results
    finally:
        ray.kill(dispatcher)


def ship(parcel: object) -> ray.ObjectRef:
    """Put something that holds a network where workers can fetch it."""
    for module in modules_from_files.values():
        cloudpickle.register_pickle_by_value(module)
    return ray.put(parcel)


def worker_resources(unit: Unit, hardware: Hardware) -> dict[str, float]:
    return {"CPU": unit.threads, "GPU": 1} if hardware.gpus else {"CPU": unit.threads}


def _status(dispatcher: Any) -> Status:
    reply: ray.ObjectRef[Status] = dispatcher.status.remote()
    return ray.get(reply)
