"""Everything that decides how one member trains, and what came of it."""

from dataclasses import dataclass

import numpy as np

from tumorboard.datasets.cache import Cache
from tumorboard.members.spec import Precision, Slot
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Task
from tumorboard.training.examples import draw_batches
from tumorboard.training.options import Augmentation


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

    def examples(self) -> np.ndarray:
        """Two real inputs, for checking the export."""
        batches = draw_batches(self.cache, self.task, self.window, 2, self.seed)
        return next(batches)[0].astype(np.float32)


@dataclass(frozen=True)
class Outcome:
    steps: int
    precision: Precision
    hurried: bool
    """Whether the clock cut into the schedule, so that `steps` alone will not repeat it."""
    seconds: float
    loss: float
    device: str


def slot_for(task: Task, preprocessing: Preprocessing) -> Slot:
    # Slices are taken along the coarsest axis, and axially where none stands out.
    coarseness = np.array(preprocessing.spacing or (1, 1, 1)) * (1, 1, 1.2)
    return Slot(
        channels=len(preprocessing.channels.names),
        outputs=len(task.outputs),
        shape=preprocessing.window,
        dense=task.dense,
        slice_axis=int(coarseness.argmax()),
    )
