"""Answering requests in batches, on threads."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Checkpoint = Callable[[], None]
"""Called between steps of work. It raises `Abandoned` if nobody waits for that any more."""
MAX_BATCH = 16
_WORTH_ANOTHER_THREAD = MAX_BATCH // 2


class Abandoned(BaseException):
    """Ends a whole batch. It is no Exception, as those are taken for the fault of one scan."""


def checkpoint_for(departures: Sequence[threading.Event]) -> Checkpoint:
    def checkpoint() -> None:
        if all(one.is_set() for one in departures):
            raise Abandoned

    return checkpoint


@dataclass(eq=False)
class _Waiting(Generic[Item, Result]):
    item: Item
    kind: Hashable | None
    result: Future[Result] = field(default_factory=Future)
    departed: threading.Event = field(default_factory=threading.Event)


class Batcher(Generic[Item, Result]):
    """Nothing waits for a batch to fill: a batch is what arrived while the threads were busy."""

    def __init__(
        self,
        work: Callable[[list[Item], Checkpoint], Sequence[Result]],
        threads: int,
        most_threads: int,
    ) -> None:
        """Past `threads` for one kind, a batch starts only if it would gain little by growing."""
        self._work, self._threads, self._most_threads = work, threads, most_threads
        self._pool, self._lock = ThreadPoolExecutor(most_threads), threading.Lock()
        self._waiting: list[_Waiting[Item, Result]] = []
        self._running: list[Hashable | None] = []

    async def __call__(self, item: Item, kind: Hashable | None) -> Result:
        """Items of one `kind` may share a batch. With None, the item goes alone."""
        waiting = _Waiting[Item, Result](item, kind)
        with self._lock:
            self._waiting.append(waiting)
            self._start_batches()
        try:
            return await asyncio.wrap_future(waiting.result)
        except asyncio.CancelledError:
            waiting.departed.set()
            with self._lock:  # or its upload would stay in memory until its turn
                self._waiting = [one for one in self._waiting if one is not waiting]
            raise

    def _start_batches(self) -> None:
        while self._waiting and len(self._running) < self._most_threads:
            first = self._waiting[0]
            batch = [first]
            if first.kind is not None:
                batch = [one for one in self._waiting if one.kind == first.kind][:MAX_BATCH]
                if (
                    self._running.count(first.kind) >= self._threads
                    and len(batch) < _WORTH_ANOTHER_THREAD
                ):
                    return
            self._waiting = [one for one in self._waiting if one not in batch]
            if batch := [one for one in batch if one.result.set_running_or_notify_cancel()]:
                self._running.append(first.kind)
                self._pool.submit(self._run, batch)

    def _run(self, batch: list[_Waiting[Item, Result]]) -> None:
        try:
            checkpoint = checkpoint_for([one.departed for one in batch])
            results = self._work([one.item for one in batch], checkpoint)
            for one, result in zip(batch, results, strict=True):
                one.result.set_result(result)
        except BaseException as error:
            for one in batch:
                one.result.set_exception(error)
        finally:
            with self._lock:
                self._running.remove(batch[0].kind)
                self._start_batches()
