"""The learning rate, and the turning of a time budget into a step count."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_WARM_UP_STEPS = 20
_FEWEST_TIMED = 200
_HOLD_PARTS = 3
# A machine's speed drifts by a few percent even when it is idle.
_PLANNED_SHARE = 0.93
_SLACK = 0.8


class Schedule:
    """Warms up, holds for the first third of the steps, then falls in a line to zero.

    The rate during the hold does not depend on the step count, so the count can be fixed when the
    hold ends, from the speed seen by then. A later run that is given that count has the same rate
    at every step. After that the clock is only a backstop, and `hurried` says if it was needed.
    """

    def __init__(
        self,
        steps: int | None,
        most_steps: int,
        seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._planned = steps or most_steps
        self._fixed = steps is not None
        self._clock = clock
        self._deadline = clock() + seconds
        self.steps_done = 0
        self.progress = 0.0
        self.hurried = False
        self.falling = False

    def extend(self, seconds: float) -> None:
        """Takes up more time, if that much is left now. It has no effect once the rate falls."""
        self._deadline = max(self._deadline, self._clock() + seconds)

    def seconds_ahead(self, pace: float) -> float:
        return min(self._deadline - self._clock(), pace * (self._planned - self.steps_done))

    def state(self) -> dict[str, Any]:
        names = ("_planned", "steps_done", "hurried")
        return {name: getattr(self, name) for name in names}

    def restore(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)

    def __iter__(self) -> Iterator[float]:
        """Each step's share of the full learning rate."""
        recent: deque[float] = deque()
        started, first_step = self._clock(), self.steps_done
        while self.steps_done < self._planned // _HOLD_PARTS:
            now = self._clock()
            # The first steps pay for warming caches, and say little about the rest.
            if self.steps_done >= first_step + 2:
                recent.append(now)
            # The later half so far: long enough to take in checkpoints and validation.
            if len(recent) > max(_FEWEST_TIMED, (self.steps_done - first_step) // 2):
                recent.popleft()
            pace = (now - recent[0]) / (len(recent) - 1) if len(recent) > 1 else 0.0
            falling_time = (_HOLD_PARTS - 1) * (self.steps_done + 1) * pace
            if falling_time >= _PLANNED_SHARE * (self._deadline - now) and self.steps_done:
                self.hurried = self._fixed
                self._planned = _HOLD_PARTS * self.steps_done
                break
            self.progress = max(
                self.steps_done / self._planned, (now - started) / (self._deadline - started)
            )
            yield self._step(1.0)
        yield from self._fall()

    def _fall(self) -> Iterator[float]:
        self.falling = True
        steps = self._planned - self._planned // _HOLD_PARTS
        ahead = self._planned - self.steps_done
        # After a resume, the time in hand is for only a part of the fall.
        seconds = (self._deadline - self._clock()) * steps / max(1, ahead)
        for steps_left in range(ahead, 0, -1):
            share = steps_left / steps
            if seconds != float("inf"):
                by_clock = max(0, self._deadline - self._clock()) / max(1e-9, _SLACK * seconds)
                self.hurried |= by_clock < share
                share = min(share, by_clock)
            if share <= 0 and self.steps_done:
                return
            self.progress = max(self.progress, 1 - share * (1 - 1 / _HOLD_PARTS))
            yield self._step(share)

    def _step(self, share: float) -> float:
        self.steps_done += 1
        return share * min(1, self.steps_done / _WARM_UP_STEPS)
