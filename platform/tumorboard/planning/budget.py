"""Dividing the time limit among the stages of a run. Times are `time.monotonic()`."""

import math
import time
from dataclasses import dataclass

from tumorboard.errors import TumorboardError
from tumorboard.job import PHANTOMS, Job

DEFAULT_SECONDS = 15 * 60
_PHANTOM_SECONDS = 2 * 60
_LEAST_TRAINING_SECONDS = 12


@dataclass(frozen=True)
class Budget:
    started: float
    seconds: float
    """Infinite where there is no limit."""

    @classmethod
    def of(cls, job: Job, started: float) -> "Budget":
        """A job whose members all say how long to train has no limit unless it sets one."""
        counted = job.members and all(
            one.steps or one.epochs or one.is_head or one.shares for one in job.members
        )
        default = _PHANTOM_SECONDS if job.data == PHANTOMS else DEFAULT_SECONDS
        return cls(started, job.time_limit or (math.inf if counted else default))

    @property
    def for_a_backend(self) -> float:
        """The most that is spent on finding the fastest way to run one member."""
        return 0.04 * self.seconds

    def deadline(self, reserve: float) -> float:
        """When a stage must end, for `reserve` seconds to be left."""
        return self.started + self.seconds - reserve

    def training_deadline(self, reserve: float) -> float:
        needed = time.monotonic() - self.started + _LEAST_TRAINING_SECONDS + reserve
        if needed > self.seconds:
            raise TumorboardError(
                f"A time limit of {self.seconds:.0f} s leaves no time to train on this data and "
                f"hardware. Give --time-limit {math.ceil(1.5 * needed / 60)}m or more."
            )
        return self.deadline(reserve)
