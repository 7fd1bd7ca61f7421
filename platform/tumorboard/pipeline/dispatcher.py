"""The queue of networks to train, and the Ray Train runs that empty it.

A run takes many seconds to start, so there is one for each worker, not one for each network. They
are started by the queue's actor, and so end with it. A run that waits for its resources is what
makes the autoscaler add a node.
"""

import math
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray._private.state import state
from ray.core.generated import gcs_pb2
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

OUT_OF_MEMORY, STOPPED, NODE_LOST = "ran out of memory", "its worker stopped", "its node was lost"
_NO_TIME = "got no worker within the time limit. Run the job again: finished work is kept."
_MOST_SETBACKS = 2
_MOST_LOST_NODES = 20
_MOST_FALSE_STARTS = 4
_SECONDS_TO_NOTICE_A_LOST_NODE = 30


class Turn(NamedTuple):
    name: str
    unit: ray.ObjectRef
    seconds: float | None
    setbacks: list[str]


@dataclass
class Status:
    progress: dict[str, Any] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    busy: int = 0
    """How many runs hold a network."""
    ended: set[int] = field(default_factory=set)
    controllers: set[str] = field(default_factory=set)
    """The ids of the actors that reserve resources for the runs."""


@dataclass(frozen=True)
class Crew:
    """How each run is made up."""

    workers: int
    resources: dict[str, float]
    variables: dict[str, str]


class Dispatcher:
    def __init__(self, units: Sequence[tuple[str, ray.ObjectRef]], runs: int) -> None:
        self._units, self._waiting = dict(units), [name for name, _ in units]
        self._runs, self._held = runs, dict[int, tuple[str, str]]()
        self._setbacks: dict[str, list[str]] = defaultdict(list)
        self._false_starts: dict[int, int] = defaultdict(int)
        self._deadline: float | None = None
        self._status = Status()
        self._lock = threading.RLock()

    def launch(
        self,
        work: Callable[[dict[str, Any]], None],
        seconds: float | None,
        crew: Crew,
        storage: str,
    ) -> None:
        self._deadline = None if seconds is None else time.monotonic() + seconds
        me = ray.get_runtime_context().current_actor
        for run in range(self._runs):
            config = {"dispatcher": me, "run": run, "threads": int(crew.resources["CPU"])}
            arguments = (run, lambda config=config: _trainer(work, config, crew, storage))
            threading.Thread(target=self._keep_running, args=arguments, daemon=True).start()

    def enlist(self, controller: str) -> None:
        self._status.controllers.add(controller)

    def take(self, run: int, node: str) -> Turn | None:
        """The next network, and its share of the time that is left."""
        with self._lock:
            self._held.pop(run, None)
            if self._deadline and time.monotonic() > self._deadline:
                # A few steps would make a useless member, which a resumed run would then keep.
                self._status.left_out |= dict.fromkeys(self._waiting, _NO_TIME)
                self._waiting.clear()
            if not self._waiting:
                return None
            turns = math.ceil(len(self._waiting) / self._runs)
            seconds = self._deadline and (self._deadline - time.monotonic()) / turns
            name = self._waiting.pop(0)
            self._held[run], self._false_starts[run] = (name, node), 0
            return Turn(name, self._units[name], seconds, self._setbacks[name])

    def report(self, name: str, progress: object) -> None:
        self._status.progress[name] = progress

    def finish(self, run: int) -> None:
        with self._lock:
            self._status.finished.add(self._held.pop(run)[0])

    def set_back(self, run: int, kind: str, advice: str) -> None:
        """Queue the run's network again, or leave it out if it has had its chances."""
        with self._lock:
            if run not in self._held:
                return
            name, _ = self._held.pop(run)
            history = self._setbacks[name]
            history.append(kind)
            lost = history.count(NODE_LOST)
            if len(history) - lost > _MOST_SETBACKS or lost > _MOST_LOST_NODES:
                self._status.left_out[name] = (
                    f"{kind}, on the last of {len(history)} tries. {advice}"
                )
            else:
                self._waiting.insert(0, name)

    def fail(self, message: str) -> None:
        self._status.error = self._status.error or message

    def status(self) -> Status:
        self._status.busy = len(self._held)
        return self._status

    def _keep_running(self, run: int, new_trainer: Callable[[], DataParallelTrainer]) -> None:
        while self._waiting and not self._status.error:
            try:
                new_trainer().fit()
            except Exception as error:
                self._false_starts[run] += 1
                if run in self._held:
                    self.set_back(run, self._why_stopped(run), "Give it a smaller batch_size.")
                elif self._false_starts[run] > _MOST_FALSE_STARTS:
                    cause = str(error).strip().splitlines()[-1][:400]
                    self.fail(f"A training worker cannot start: {cause}")
        self._status.ended.add(run)

    def _why_stopped(self, run: int) -> str:
        name, node = self._held[run]
        # Ray takes a while to declare a node dead. A task sent there runs, or fails when it does.
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        probe: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
        try:
            sent = probe.options(scheduling_strategy=there).remote()
            ray.get(sent, timeout=_SECONDS_TO_NOTICE_A_LOST_NODE)
        except ray.exceptions.RayError:
            return NODE_LOST
        # The system's own killer leaves no word, so a second death is put down to memory.
        return OUT_OF_MEMORY if STOPPED in self._setbacks[name] else STOPPED


def _trainer(
    work: Callable[[dict[str, Any]], None], config: dict[str, Any], crew: Crew, storage: str
) -> DataParallelTrainer:
    # A lone worker needs no process group and no open port, and its controller no PyTorch.
    kind: Any = DataParallelTrainer
    if crew.workers > 1:
        from ray.train.v2.torch.torch_trainer import TorchTrainer as kind
    trainer = kind(
        work,
        train_loop_config=config,
        scaling_config=ScalingConfig(
            num_workers=crew.workers,
            use_gpu="GPU" in crew.resources,
            resources_per_worker=crew.resources,
        ),
        run_config=RunConfig(
            name=f"tumorboard-{secrets.token_hex(4)}",
            storage_path=storage,
            worker_runtime_env={"env_vars": crew.variables},
        ),
    )
    # Batches come from the cache. Train would start an actor for Ray Data all the same.
    callbacks = [
        one for one in trainer._create_default_callbacks() if type(one) is not DatasetsCallback
    ]
    callbacks += [_NoDatasets(), _Enlist(config["dispatcher"])]
    trainer._create_default_callbacks = lambda: list(callbacks)
    return trainer


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Enlist(WorkerGroupCallback):
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def before_worker_group_start(self, worker_group_context: object) -> None:
        ray.get(self._dispatcher.enlist.remote(ray.get_runtime_context().get_actor_id()))


def release(controllers: set[str]) -> None:
    """Frees what killed runs had reserved, which Ray does only where its dashboard is up."""
    for row in state._connect_and_get_accessor().get_placement_group_table():
        group = gcs_pb2.PlacementGroupTableData.FromString(row)  # type: ignore[attr-defined]
        if group.creator_actor_id.hex() in controllers:
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
