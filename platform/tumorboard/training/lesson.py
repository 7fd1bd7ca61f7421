"""Everything that decides how one network trains, and what came of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tumorboard.datasets.cache import Cache
from tumorboard.members.spec import Precision, Slot
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Task
from tumorboard.training.feed import Feed
from tumorboard.training.options import Augmentation

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Lesson:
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
    guide: Task | None = None
    """Masks that a classifier learns along with its classes."""
    patch: tuple[int, ...] | None = None
    """What it learns from, if not whole windows."""

    def feed(self, device: torch.device = _CPU, training: float = 1, held_out: float = 0) -> Feed:
        """`training` and `held_out` say how often to draw each kind of case."""
        shares = np.full(len(self.cache), float(training))
        shares[list(self.held_out)] = held_out
        cases = np.flatnonzero(shares)
        cache = self.cache.subset(cases)
        weights = self.task.sampling_weights(cache.stack("amounts")) * shares[cases]
        names = ["image", "target", *["guide"] * bool(self.guide)]
        return Feed(cache, weights, self.window, names, self.seed, device)

    def examples(self) -> np.ndarray:
        """Two real inputs, for checking the export."""
        return self.feed().batch(0, 2)["image"].numpy()

    def reading(self, cache_file: Path) -> "Lesson":
        return replace(self, cache=self.cache.moved_to(cache_file))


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
    setbacks: tuple[str, ...] = ()


def slot_for(task: Task, preprocessing: Preprocessing, guide: Task | None = None) -> Slot:
    # Slices are taken along the coarsest axis, and axially where none stands out.
    coarseness = np.array(preprocessing.spacing or (1, 1, 1)) * (1, 1, 1.2)
    return Slot(
        channels=len(preprocessing.channels.names),
        outputs=len(task.outputs),
        shape=preprocessing.window,
        dense=task.dense,
        guide_regions=len(guide.outputs) if guide else 0,
        slice_axis=int(coarseness.argmax()),
    )
