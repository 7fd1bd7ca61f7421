"""Threads for work that reads files or runs outside the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Locate = Callable[[Path], Path]
"""From a file of the driver's to where this machine can read it."""


class Executor(Protocol):
    """Runs a function on each item, here or over a cluster, and gives the results in order."""

    def __call__(
        self, function: Callable[[Item, Locate], Result], items: Iterable[Item]
    ) -> Iterator[Result]: ...


def on_threads(threads: int) -> Executor:
    def run(function: Callable[[Item, Locate], Result], items: Iterable[Item]) -> Iterator[Result]:
        return ordered_map(lambda item: function(item, Path), items, threads)

    return run


@cache
def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `Executor.map`, but only a few results are ever held in memory."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
