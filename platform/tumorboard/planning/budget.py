"""Dividing the time limit among the stages of a run. Times are `time.monotonic()`."""

import math
import time
from dataclasses import dataclass

from tumorboard.errors import TumorboardError
from tumorboard.job import PHANTOMS, Job

DEFAULT_SECONDS = 15 * 60
_PHANTOM_SECONDS = 2 * 60
_SEARCH_SECONDS = 6
_CLOSING_SECONDS = 7
_LEAST_TRAINING_SECONDS = 12


@dataclass(frozen=True)
class Budget:
    started: float
    seconds: float | None

    @classmethod
    def of(cls, job: Job, started: float) -> "Budget":
        """A job whose members all say how long to train has no limit unless it sets one."""
        counted = job.members and all(
            one.steps or one.epochs or one.is_head or one.shares for one in job.members
        )
        default = _PHANTOM_SECONDS if job.data == PHANTOMS else DEFAULT_SECONDS
        return cls(started, job.time_limit or (None if counted else default))

    def search_deadline(self, assessment_seconds: float) -> float | None:
        """When to start no further round, so that testing and publishing still fit."""
        if self.seconds is None:
            return None
        return self.started + self.seconds - _CLOSING_SECONDS - assessment_seconds / 2

    def training_deadline(self, assessment_seconds: float) -> float | None:
        if self.seconds is None:
            return None
        after = _SEARCH_SECONDS + _CLOSING_SECONDS + assessment_seconds
        needed = time.monotonic() - self.started + _LEAST_TRAINING_SECONDS + after
        if needed > self.seconds:
            raise TumorboardError(
                f"A time limit of {self.seconds:.0f} s leaves no time to train on this data and "
                f"hardware. Give --time-limit {math.ceil(1.5 * needed / 60)}m or more."
            )
        return self.started + self.seconds - after
