"""The actor that holds the queue, and keeps Ray Train runs going until it is empty.

A run takes many seconds to start, so there is one for each worker, not one for each network. They
end with this actor. A run that waits for its resources is what makes the autoscaler add a node.
"""

import secrets
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train import UserCallback
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tumorboard.errors import TumorboardError
from tumorboard.pipeline import ray_internals
from tumorboard.pipeline.transfer import Transfer
from tumorboard.pipeline.work_queue import WorkerReport, WorkQueue
from tumorboard.pipeline.worker import work
from tumorboard.training.failures import NODE_LOST, STOPPED, TrainingError

_MOST_FALSE_STARTS = 4
_SECONDS_TO_NOTICE_A_LOST_NODE = 30
# Without these, glibc returns each large tensor to the system and faults its pages in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
_ONE_MACHINE = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class Scaling:
    runs: int
    workers: int
    """In each run."""
    resources: dict[str, float]
    """Of each worker."""


class TrainRuns(WorkQueue):
    def launch(self, scaling: Scaling, transfer: Transfer, shards: set[Path], folder: Path) -> None:
        self._controllers: set[str] = set()
        self._threads = []
        for run in range(scaling.runs):
            config = {"run": run, "transfer": transfer, "shards": shards}
            config |= {"queue": ray.get_runtime_context().current_actor, "scaling": scaling}
            thread = threading.Thread(target=self._keep_running, args=(config, folder), daemon=True)
            self._threads.append(thread)
            thread.start()

    def enlist(self, controller: str) -> None:
        self._controllers.add(controller)

    def controllers(self) -> set[str]:
        return self._controllers

    def running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _keep_running(self, config: dict[str, Any], folder: Path) -> None:
        run, false_starts = config["run"], 0
        while self._waiting and not self._status.error:
            try:
                _trainer(config, folder).fit()
            except Exception as error:
                false_starts = 0 if run in self._arrived else false_starts + 1
                if held := self._status.held.get(run):
                    self.record(run, _report_of(error, held.node))
                elif false_starts > _MOST_FALSE_STARTS:
                    cause = str(error).strip().splitlines()[-1][:400]
                    self.record(run, WorkerReport(error=f"A training worker cannot start: {cause}"))
            with self._lock:
                self._arrived.discard(run)


def _report_of(error: Exception, node: str) -> WorkerReport:
    for failure in getattr(error, "worker_failures", {}).values():
        if isinstance(failure, TrainingError):
            return WorkerReport(failure=str(failure))
    # Ray takes a while to declare a node dead. A task sent there runs, or fails when it does.
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    probe: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    try:
        sent = probe.options(scheduling_strategy=there).remote()
        ray.get(sent, timeout=_SECONDS_TO_NOTICE_A_LOST_NODE)
    except ray.exceptions.RayError:
        return WorkerReport(failure=NODE_LOST)
    return WorkerReport(failure=STOPPED)


@dataclass
class _ToQueue(UserCallback):
    """Runs in Ray Train's controller, and passes on what the workers report or raise."""

    queue: Any
    run: int

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        self.queue.record.remote(self.run, metrics[0]["report"])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, TumorboardError) and not isinstance(error, TrainingError):
                self.queue.record.remote(self.run, WorkerReport(error=str(error)))


def _trainer(config: dict[str, Any], folder: Path) -> Any:
    queue, scaling, name = config["queue"], config["scaling"], f"tumorboard-{secrets.token_hex(4)}"
    variables = _KEEP_MEMORY | {"OMP_NUM_THREADS": str(int(scaling.resources["CPU"]))}
    kind = ray_internals.trainer_without_torch()
    if scaling.workers > 1 and config["transfer"].server:
        from ray.train.torch import TorchTrainer as kind
    elif scaling.workers > 1:
        # On one machine the workers meet in a file. A port would be open on every interface.
        config, variables = (
            config | {"rendezvous": folder / f"{name}.file"},
            variables | _ONE_MACHINE,
        )
    trainer = kind(
        work,
        train_loop_config=config,
        scaling_config=ScalingConfig(
            num_workers=scaling.workers,
            use_gpu="GPU" in scaling.resources,
            resources_per_worker=scaling.resources,
        ),
        run_config=RunConfig(
            name=name,
            storage_path=str(folder),
            worker_runtime_env={"env_vars": variables},
            callbacks=[_ToQueue(queue, config["run"])],
        ),
    )
    return ray_internals.adapted(trainer, lambda actor: ray.get(queue.enlist.remote(actor)))
