"""Training many networks at once on Ray Train, seen from the driver."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle

from tumorboard.errors import TumorboardError
from tumorboard.members.user_models import modules_from_files
from tumorboard.pipeline.cluster import beside_the_driver, is_private
from tumorboard.pipeline.dispatcher import Crew, Dispatcher, Status, release
from tumorboard.pipeline.worker import Unit, work
from tumorboard.planning.hardware import Hardware
from tumorboard.training.progress import Progress

_SECONDS_TO_WIND_DOWN = 5
_SECONDS_TO_WAIT_FOR_WORKERS = 1800
_SECONDS_OF_GRACE = 30
_SMALL_WEIGHTS, _SMALL_BATCH_VOXELS = 30e6, 32 * 256**2
_BRISK_TRAIN = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# Without these, glibc returns each large tensor to the system and faults its pages in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def check_fit(name: str, workers: int, hardware: Hardware) -> None:
    if workers > hardware.devices:
        kind = "GPU" if hardware.gpus else "CPU core"
        raise TumorboardError(
            f"Member '{name}' asks for {workers} workers with a {kind} each, and the cluster has "
            f"at most {hardware.devices}. Lower its `workers`, or let the cluster grow."
        )


def crew_for(units: Sequence[Unit], hardware: Hardware) -> tuple[int, Crew]:
    """How many runs go at once, and what each is made of. The units have equal `workers`."""
    each = units[0].workers
    small = each == 1 and all(map(_is_small, units))
    resources = hardware.resources(each * len(units), small)
    variables = _KEEP_MEMORY | {"OMP_NUM_THREADS": str(int(resources["CPU"]))}
    if is_private():
        variables |= {"GLOO_SOCKET_IFNAME": "lo"}
    return hardware.workers(each * len(units), small) // each, Crew(each, resources, variables)


def train_units(
    units: Sequence[Unit],
    hardware: Hardware,
    deadline: float | None,
    storage: Path,
    on_progress: Callable[[Mapping[str, Progress]], None],
) -> dict[str, str]:
    """Trains by the `time.monotonic()` deadline. Returns those that were left out, and why."""
    runs, crew = crew_for(units, hardware)
    dispatcher: Any = (
        ray.remote(Dispatcher)
        .options(**beside_the_driver(), runtime_env={"env_vars": _BRISK_TRAIN})
        .remote([(unit.lesson.name, ship(unit)) for unit in units], runs)
    )
    try:
        status = _status(dispatcher)
        seconds = None if deadline is None else deadline - time.monotonic()
        ray.get(dispatcher.launch.remote(work, seconds, crew, str(storage)))
        idle_since = time.monotonic()
        while len(status.finished) + len(status.left_out) < len(units):
            time.sleep(0.4)
            status = _status(dispatcher)
            if status.error:
                raise TumorboardError(status.error)
            on_progress(status.progress)
            idle_since = time.monotonic() if status.busy else idle_since
            give_up = idle_since + _SECONDS_TO_WAIT_FOR_WORKERS
            if deadline:
                give_up = min(give_up, max(deadline, idle_since) + _SECONDS_OF_GRACE)
            if time.monotonic() > give_up:
                raise TumorboardError(
                    f"No worker with {crew.resources} came free in time. Check that the cluster "
                    "is not busy and can grow, and run the job again: finished work is kept."
                )
        # A run that ends by itself withdraws its request for nodes.
        until = time.monotonic() + _SECONDS_TO_WIND_DOWN
        while len(_status(dispatcher).ended) < runs and time.monotonic() < until:
            time.sleep(0.1)
        return status.left_out
    finally:
        _dismiss(dispatcher)


def ship(parcel: object) -> ray.ObjectRef:
    """Put something that holds a network where workers can fetch it."""
    for module in modules_from_files.values():
        cloudpickle.register_pickle_by_value(module)
    return ray.put(parcel)


def _is_small(unit: Unit) -> bool:
    weights = sum(weight.numel() for weight in unit.network.parameters())
    voxels = unit.lesson.batch_size * math.prod(unit.lesson.window)
    return weights <= _SMALL_WEIGHTS and voxels <= _SMALL_BATCH_VOXELS


def _dismiss(dispatcher: Any) -> None:
    controllers: set[str] = set()
    with suppress(ray.exceptions.RayError):
        controllers = ray.get(dispatcher.status.remote(), timeout=_SECONDS_OF_GRACE).controllers
    ray.kill(dispatcher)
    if controllers:
        release(controllers)


def _status(dispatcher: Any) -> Status:
    reply: ray.ObjectRef[Status] = dispatcher.status.remote()
    return ray.get(reply)
