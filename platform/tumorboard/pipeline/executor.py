"""Running a function on each case with Ray tasks, a batch at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import ray
from ray import cloudpickle

from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.members.user_models import modules_from_files
from tumorboard.pipeline.transfer import Transfer
from tumorboard.workers import Item, Locate, Result

SECONDS_TO_WAIT_FOR_WORKERS = 1800
_SECONDS_FOR_A_TASK = 0.3
_LARGEST_BATCH = 64
_MOST_IN_FLIGHT = 256


def ship(value: object) -> ray.ObjectRef:
    """Puts something that may hold a user's own network where workers can fetch it."""
    for module in modules_from_files.values():
        cloudpickle.register_pickle_by_value(module)
    return ray.put(value)


def no_worker(resources: dict[str, float]) -> TumorboardError:
    return TumorboardError(
        f"No worker with {resources} came free in time. Check that the cluster is not busy and "
        "can grow, and run the job again: finished work is kept."
    )


@dataclass(frozen=True)
class RayExecutor:
    """Only a few batches for each worker are under way, so memory does not grow with the data."""

    transfer: Transfer
    workers: int
    gpus: int = 0

    def __call__(
        self, function: Callable[[Item, Locate], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        task: Any = ray.remote(num_cpus=1, num_gpus=self.gpus, max_calls=0)(_run_batch)
        shipped, remaining, size = [ship(function)], iter(items), 1
        pending: deque[ray.ObjectRef] = deque()
        try:
            while True:
                while len(pending) < min(3 * self.workers, _MOST_IN_FLIGHT) and (
                    batch := list(islice(remaining, size))
                ):
                    if not pending:
                        self._wait_for_a_node()
                    pending.append(task.remote(shipped, batch, self.transfer))
                if not pending:
                    return
                if not ray.wait([pending[0]], timeout=SECONDS_TO_WAIT_FOR_WORKERS)[0]:
                    raise no_worker(self._resources)
                results, seconds = ray.get(pending.popleft())
                if isinstance(results, Exception):
                    raise results
                size = min(_LARGEST_BATCH, 1 + int(_SECONDS_FOR_A_TASK * len(results) / seconds))
                yield from results
        finally:
            for unfinished in pending:
                ray.cancel(unfinished)

    @property
    def _resources(self) -> dict[str, float]:
        return {"CPU": 1, "GPU": self.gpus} if self.gpus else {"CPU": 1}

    def _wait_for_a_node(self) -> None:
        """Tasks would make the autoscaler start one too, but Ray would call them infeasible."""
        if ray.cluster_resources().keys() >= self._resources.keys():
            return
        group = ray.util.placement_group([self._resources])
        try:
            if not group.wait(SECONDS_TO_WAIT_FOR_WORKERS):
                raise no_worker(self._resources)
        finally:
            ray.util.remove_placement_group(group)


@lru_cache(1)
def _fetched(function: ray.ObjectRef) -> Any:
    """Once for each worker, so that what the function loads lasts from batch to batch."""
    return ray.get(function)


def _run_batch(shipped: list[ray.ObjectRef], batch: list[Any], transfer: Transfer) -> Any:
    function, started = _fetched(shipped[0]), time.perf_counter()
    try:
        with scratch_folder() as scratch:
            results = [function(item, partial(transfer.locate, scratch)) for item in batch]
    except (TumorboardError, OSError) as error:  # Ray would wrap its message in a traceback
        return error, 0
    return results, time.perf_counter() - started
