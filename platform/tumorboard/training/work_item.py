"""What one worker, or one group of workers, does with a network: train it, and validate it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from tumorboard.datasets.cache import write_shard
from tumorboard.keys import key_of
from tumorboard.members.spec import Precision
from tumorboard.training.checkpoints import Checkpoint
from tumorboard.training.config import TrainConfig
from tumorboard.training.distributed import ProcessGroup
from tumorboard.training.failures import DIVERGED, OUT_OF_MEMORY, TrainingError
from tumorboard.training.loop import TimeLeft, train_network
from tumorboard.training.progress import Progress
from tumorboard.training.trainer import choose_precision
from tumorboard.training.validation import Validation
from tumorboard.training.workspace import Workspace

_SECONDS_TO_SAVE = 1.5


@dataclass(frozen=True)
class WorkItem:
    key: str
    """Where its weights are kept in the workspace."""
    network: nn.Module
    config: TrainConfig
    validations: Mapping[Path, Validation]
    """By the driver's folder that the predictions go to: its own member's, and any sharer's."""
    workspace: Workspace
    checkpoint_every: float
    workers: int = 1
    tuned: bool = False
    """A candidate of a sweep, whose learning rate is what is being tried."""

    def after(self, retries: Sequence[str]) -> "WorkItem":
        """Gentler for each time that it diverged, and smaller for each time that memory ran out."""
        config = replace(
            self.config,
            learning_rate=self.config.learning_rate / 5 ** retries.count(DIVERGED),
            batch_size=self.config.batch_size // 2 ** retries.count(OUT_OF_MEMORY),
        )
        if config.batch_size < self.workers:
            raise TrainingError(f"{OUT_OF_MEMORY} on one example. Give it a smaller size.")
        if self.tuned and DIVERGED in retries:
            raise TrainingError(f"{DIVERGED}.")
        return replace(self, config=config)

    def reading(self, copies: Mapping[Path, Path]) -> "WorkItem":
        """With this machine's copies of the cache's shards."""

        def moved(config: TrainConfig) -> TrainConfig:
            return replace(config, cache=replace(config.cache, copies=copies))

        validations = {
            folder: replace(one, config=moved(one.config))
            for folder, one in self.validations.items()
        }
        return replace(self, config=moved(self.config), validations=validations)

    def run(
        self,
        device: torch.device,
        time_left: TimeLeft,
        on_progress: Callable[[Progress], None],
        writing: Callable[[Path], AbstractContextManager[Path]],
        retries: Sequence[str] = (),
    ) -> None:
        """Finished weights are only validated. `writing` sends a file to the driver."""
        group = ProcessGroup()
        result = self.workspace.result(self.key) or self._train(
            device, time_left, on_progress, retries
        )
        weights = group.broadcast({name: one.cpu() for name, one in result.out_of_fold.items()})
        precision = choose_precision(
            self.network, replace(self.config, precision=result.notes["precision"]), device
        )
        for folder, validation in self.validations.items():
            cases = validation.cases[group.own_part]
            with writing(folder / str(group.rank)) as file:
                write_shard(file, validation.predict(cases, weights, device, precision))
        group.barrier()

    def _train(
        self,
        device: torch.device,
        time_left: TimeLeft,
        on_progress: Callable[[Progress], None],
        retries: Sequence[str],
    ) -> Checkpoint:
        group, config = ProcessGroup(), self.config
        precision = group.broadcast(self._precision(device, time_left) if group.is_first else None)
        assert precision
        reserve = _SECONDS_TO_SAVE + sum(
            one.seconds(one.cases[group.own_part], device, precision)
            for one in self.validations.values()
        )
        # An attempt with other settings must not go on from this one's checkpoint.
        attempt = key_of(config.batch_size, config.learning_rate)
        result = train_network(
            self.network,
            replace(config, precision=precision),
            device,
            lambda: time_left() - reserve,
            on_progress,
            self.workspace.checkpointer(self.key, attempt, self.checkpoint_every),
        )
        result.notes["retries"] = list(retries)
        if group.is_first:
            self.workspace.finish(self.key, result)
        return result

    def _precision(self, device: torch.device, time_left: TimeLeft) -> Precision:
        """Timed once for each kind of machine, so that a resumed run goes on as it began."""
        machine = key_of(device.type, torch.backends.cpu.get_cpu_capability())
        return self.workspace.remembered(
            f"{self.key}/{machine}",
            lambda: choose_precision(self.network, self.config, device, time_left()),
        )
