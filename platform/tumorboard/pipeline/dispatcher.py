"""The queue of members to train, and the Ray Train runs that empty it.

A run takes many seconds to start, so there is one for each worker, not one for each member. They
are started by the queue's actor, and so end with it. Nothing here imports PyTorch.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


@dataclass
class Status:
    progress: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The share done and the recent loss, by member."""
    results: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    runs_left: int = 0


class Dispatcher:
    def __init__(self, units: Sequence[tuple[str, ray.ObjectRef]], workers: int) -> None:
        self._waiting = list(units)
        self._workers = workers
        self._deadline: float | None = None
        self._status = Status(runs_left=workers)
        self._lock = threading.Lock()

    def launch(
        self,
        work: Callable[[dict[str, Any]], None],
        seconds: float | None,
        resources: dict[str, float],
        variables: dict[str, str],
        storage: str,
    ) -> None:
        self._deadline = None if seconds is None else time.monotonic() + seconds
        # Each run is one process, so it needs none of TorchTrainer's process group and open ports.
        for _ in range(self._workers):
            trainer = DataParallelTrainer(
                work,
                train_loop_config={"dispatcher": ray.get_runtime_context().current_actor},
                scaling_config=ScalingConfig(
                    num_workers=1, use_gpu="GPU" in resources, resources_per_worker=resources
                ),
                run_config=RunConfig(  # type: ignore[arg-type]  # Ray annotates the old class
                    name=f"tumorboard-{secrets.token_hex(4)}",
                    storage_path=storage,
                    worker_runtime_env={"env_vars": variables},
                ),
            )
            threading.Thread(target=self._run, args=(trainer,), daemon=True).start()

    def take(self) -> tuple[str, ray.ObjectRef, float | None] | None:
        """The next member, and its share of the time that is left."""
        if not self._waiting:
            return None
        turns = math.ceil(len(self._waiting) / self._workers)
        seconds = None if self._deadline is None else (self._deadline - time.monotonic()) / turns
        return *self._waiting.pop(0), seconds

    def report(self, name: str, done: float, loss: float) -> None:
        self._status.progress[name] = (done, loss)

    def finish(self, name: str, loss: float, result: object) -> None:
        self.report(name, 1, loss)
        self._status.results[name] = result

    def fail(self, message: str) -> None:
        self._status.error = self._status.error or message

    def status(self) -> Status:
        return self._status

    def _run(self, trainer: DataParallelTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:
            cause = str(error).strip().splitlines()[-1][:400]
            self.fail(f"A training worker stopped, perhaps for lack of memory: {cause}")
        with self._lock:
            self._status.runs_left -= 1
