"""Out-of-fold predictions. They are kept compressed on disk, and read one case at a time."""

import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tumorboard.datasets.cache import Cache
from tumorboard.tasks.task import Task
from tumorboard.workers import Executor, Locate, Result

BYTE_SCALE = 255
"""Targets and maps of probabilities are stored as bytes, which keep a resized mask's soft edge."""


def as_bytes(shares: np.ndarray) -> np.ndarray:
    return (shares * BYTE_SCALE).round().astype(np.uint8)


def pack(values: np.ndarray) -> np.ndarray:
    """A map is mostly zero, so as compressed bytes it takes a hundredth of the room."""
    rounded = as_bytes(values) if values.ndim > 1 and values.dtype.kind == "f" else values
    np.save(content := io.BytesIO(), np.ascontiguousarray(rounded))
    return np.frombuffer(zlib.compress(content.getbuffer(), 1), np.uint8)


def unpack(packed: np.ndarray) -> np.ndarray:
    values = np.load(io.BytesIO(zlib.decompress(packed.data)))
    return values / np.float32(BYTE_SCALE) if values.dtype == np.uint8 else values


@dataclass(frozen=True)
class OutOfFold:
    members: Sequence[Cache]
    """Each member's packed `probabilities` and `target`, for the same cases."""
    patients: np.ndarray
    descriptors: np.ndarray
    executor: Executor

    def map(self, function: Callable[..., Result], details: Iterable[Any]) -> Iterator[Result]:
        """`function(the members' probabilities, the truth, that case's detail)` for each case."""
        cases = (
            ([one.get(case, "probabilities") for one in self.members], self._truth(case), detail)
            for case, detail in enumerate(details)
        )
        return self.executor(partial(_unpacked, function), cases)

    def by_answer(self, task: Task, thumbnails: Iterable[np.ndarray]) -> "OutOfFold":
        """With each case described by what the members find in it."""
        described = list(self.map(partial(_described, task), thumbnails))
        return replace(self, descriptors=np.stack(described))

    def _truth(self, case: int) -> np.ndarray:
        return self.members[0].get(case, "target")


def _described(task: Task, members: list[np.ndarray], _: np.ndarray, thumbnail: np.ndarray) -> Any:
    return task.describe(np.mean(members, 0), thumbnail)


def _unpacked(function: Callable[..., Result], case: tuple[Any, ...], locate: Locate) -> Result:
    members, truth = [*map(unpack, case[0])], unpack(case[1])
    truth, ignored = np.split(truth, [len(members[0])])
    if len(ignored):
        # Where no one drew, nothing is found and nothing is missed.
        truth, *members = (one * (ignored < 0.5) for one in (truth, *members))
    return function(members, truth, case[2])
