"""Everything that decides how one network trains, and what came of it."""

from dataclasses import dataclass

import numpy as np
import torch

from tumorboard.datasets.cache import Cache
from tumorboard.members.spec import IOSpec, Precision
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.preprocess.windows import windows_in_a_batch
from tumorboard.tasks import Task
from tumorboard.training.loader import BatchLoader
from tumorboard.training.options import Augmentation

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class TrainConfig:
    name: str
    task: Task
    window: tuple[int, ...]
    spacing: tuple[float, ...] | None
    cache: Cache
    augmentation: Augmentation | None
    batch_size: int
    learning_rate: float
    steps: int | None
    most_steps: int
    """Where to stop if `steps` is None and there is time to spare."""
    precision: Precision | None
    seed: int
    held_out: tuple[int, ...] = ()
    """The cases in the cache that are for validation."""
    last_fit: bool = False
    """Whether the last steps train on those too."""
    auxiliary: Task | None = None
    """A second task that the network learns along with its own."""
    patch: tuple[int, ...] | None = None
    """What it learns from, if not whole windows."""
    optional_sequences: tuple[str, ...] = ()
    """The channels' names, if it must learn to do without some."""

    def loader(
        self, device: torch.device = _CPU, training: float = 1, held_out: float = 0
    ) -> BatchLoader:
        """`training` and `held_out` say how often to draw each kind of case."""
        shares = np.full(len(self.cache), float(training))
        shares[list(self.held_out)] = held_out
        cases = np.flatnonzero(shares)
        cache = self.cache.subset(cases)
        weights = self.task.sampling_weights(cache.stack("amounts")) * shares[cases]
        names = ["image", "target", *["auxiliary"] * bool(self.auxiliary)]
        axes = slice_axes(self.spacing)
        return BatchLoader(cache, weights, self.window, names, self.seed, axes, device)

    def examples(self) -> np.ndarray:
        """Two real inputs for checking the export, or one where it is only ever given one."""
        return self.loader().batch(0, min(2, windows_in_a_batch(self.window)))["image"].numpy()


@dataclass(frozen=True)
class Outcome:
    steps: int
    precision: Precision
    hurried: bool
    """Whether the clock cut into the schedule, so that `steps` alone will not repeat it."""
    seconds: float
    loss: float
    device: str
    batch_size: int
    learning_rate: float
    curve: tuple[tuple[int, float, float | None], ...] = ()
    """Points of (step, training loss, validation loss)."""
    pace: float = 0.0
    """The median seconds for a step."""
    resumed_at: int = 0
    retries: tuple[str, ...] = ()


def slice_axes(spacing: tuple[float, ...] | None) -> tuple[int, ...]:
    """The coarsest axis, which is the axial one where none stands out; then any as coarse."""
    steps = np.array(spacing or (1, 1, 1))
    first = int((steps * (1, 1, 1.2)).argmax())
    isotropic = steps.max() < 1.5 * steps.min()
    return (first, *(axis for axis in range(3) if isotropic and axis != first))


def io_for(task: Task, preprocessing: Preprocessing, auxiliary: Task | None = None) -> IOSpec:
    return IOSpec(
        channels=len(preprocessing.channels.names),
        outputs=len(task.outputs),
        shape=preprocessing.window,
        dense=task.dense,
        auxiliary_outputs=len(auxiliary.outputs) if auxiliary else 0,
        slice_axes=slice_axes(preprocessing.spacing),
    )
