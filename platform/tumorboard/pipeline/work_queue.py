"""The queue of networks to train: who gets which, for how long, and what a failure leads to."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tumorboard.training.failures import ADVICE, NODE_LOST, OUT_OF_MEMORY, STOPPED
from tumorboard.training.progress import Progress

_NO_TIME = "got no worker within the time limit. Run the job again: finished work is kept."
_MOST_RETRIES = 2
_MOST_LOST_NODES = 20


def rounds_for(items: int, runs: int) -> int:
    """Time is shared equally among rounds, in each of which every run trains one network."""
    return math.ceil(max(0, items) / runs)


class Attempt(NamedTuple):
    name: str
    item: Any
    retries: list[str]
    """Why each earlier attempt failed."""


class WorkerReport(NamedTuple):
    """What a worker says of its attempt. With no field set, that it is done."""

    progress: Progress | None = None
    failure: str | None = None
    error: str | None = None
    """A failure that ends the whole command."""


class _Held(NamedTuple):
    name: str
    node: str
    since: float


@dataclass
class Status:
    progress: dict[str, Progress] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    held: dict[int, _Held] = field(default_factory=dict)
    """By run, in the order of taking."""


class WorkQueue:
    """A run is one Ray Train run: a worker, or a group of them, that takes item after item."""

    def __init__(
        self,
        items: Mapping[str, Any],
        deadline: float = math.inf,
        later_rounds: int = 0,
        trained: Collection[str] = (),
    ) -> None:
        """`later_rounds` are for other queues. Items that are `trained` need only validating."""
        self._items, self._deadline, self._later_rounds = items, deadline, later_rounds
        self._waiting, self._trained = sorted(items, key=lambda name: name not in trained), trained
        self._retries: dict[str, list[str]] = defaultdict(list)
        self._arrived: set[int] = set()
        self._status, self._lock = Status(), threading.RLock()

    def take(self, run: int, node: str) -> Attempt | bool:
        """The next item; or else whether to ask again, as a report is still on its way."""
        with self._lock:
            self._arrived.add(run)
            if run in self._status.held:
                return True
            if time.monotonic() > self._deadline:
                late = [name for name in self._waiting if name not in self._trained]
                self._status.left_out |= dict.fromkeys(late, _NO_TIME)
                self._waiting = [name for name in self._waiting if name in self._trained]
            if not self._waiting or self._status.error:
                return False
            name = self._waiting.pop(0)
            self._status.held[run] = _Held(name, node, time.monotonic())
            return Attempt(name, self._items[name], self._retries[name])

    def time_left(self, run: int) -> float:
        """Of the run's share. Only the runs that have arrived are counted on for what waits."""
        with self._lock:
            held, arrived = self._status.held, len(self._arrived)
            for_others = arrived - len(held) + list(held).index(run)
            rounds = 1 + rounds_for(len(self._waiting) - for_others, arrived) + self._later_rounds
            since = held[run].since
            return since + (self._deadline - since) / rounds - time.monotonic()

    def record(self, run: int, report: WorkerReport) -> None:
        with self._lock:
            status = self._status
            status.error = status.error or report.error
            if report.error or run not in status.held:
                return
            if report.progress:
                status.progress[status.held[run].name] = report.progress
            elif report.failure:
                self._retry(status.held.pop(run).name, report.failure)
            else:
                status.finished.add(status.held.pop(run).name)

    def status(self) -> Status:
        return self._status

    def _retry(self, name: str, failure: str) -> None:
        history = self._retries[name]
        # The system's own killer leaves no word, so a second death is put down to memory.
        history.append(OUT_OF_MEMORY if failure == STOPPED and STOPPED in history else failure)
        lost = history.count(NODE_LOST)
        if failure not in ADVICE:
            self._status.left_out[name] = failure
        elif len(history) - lost > _MOST_RETRIES or lost > _MOST_LOST_NODES:
            tries = f"on the last of {len(history)} tries"
            self._status.left_out[name] = f"{history[-1]}, {tries}. {ADVICE[history[-1]]}"
        else:
            self._waiting.insert(0, name)
