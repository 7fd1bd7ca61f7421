"""Out-of-sample cases, found by descriptor, with the loss that each member had on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from tumorboard.workers import usable_cores

_SEARCH_BREADTH = 64
_NEARBY = 8
_MOST_CASES_ON_ONE_THREAD = 100_000


@dataclass(frozen=True)
class KnowledgeBase:
    index: Any
    """hnswlib's. It is imported where it is used, as training needs no index."""
    centre: np.ndarray
    scale: np.ndarray
    losses: np.ndarray
    """(cases, members)"""
    misses: np.ndarray
    """(cases, members): one minus the IoU."""
    amounts: np.ndarray
    """(cases, outputs): the sum of the truth."""
    patients: np.ndarray
    """A pseudonym for each case's patient: a number that counts from zero."""
    qualities: np.ndarray | None = None
    """How good the panel's answer was: for a mask, its Dice. Format 1 has none."""

    @classmethod
    def build(
        cls, descriptors: np.ndarray, patients: np.ndarray, **by_case: np.ndarray
    ) -> "KnowledgeBase":
        import hnswlib

        spread = descriptors.std(0)
        centre, scale = descriptors.mean(0), spread + 0.05 * spread.mean() + np.float32(1e-6)
        index = hnswlib.Index("l2", descriptors.shape[1])
        index.init_index(len(descriptors), ef_construction=100, random_seed=0)
        # On one thread, the same cases give the same graph.
        threads = 1 if len(descriptors) <= _MOST_CASES_ON_ONE_THREAD else usable_cores()
        index.add_items((descriptors - centre) / scale, num_threads=threads)
        index.set_ef(_SEARCH_BREADTH)
        facts = {name: values.astype(np.float32) for name, values in by_case.items()}
        return cls(index, centre, scale, patients=patients.astype(np.int32), **facts)

    @classmethod
    def load(cls, index_file: Path, cases_file: Path) -> "KnowledgeBase":
        import hnswlib

        arrays = load_file(cases_file)
        index = hnswlib.Index("l2", len(arrays["centre"]))
        index.load_index(str(index_file))
        index.set_ef(_SEARCH_BREADTH)
        return cls(index, **arrays)

    def save(self, index_file: Path, cases_file: Path) -> None:
        self.index.save_index(str(index_file))
        arrays = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        save_file({name: np.ascontiguousarray(one) for name, one in arrays.items()}, cases_file)

    def nearby(
        self, descriptor: np.ndarray, not_of_patient: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `qualities` and `amounts` of the nearest cases."""
        assert self.qualities is not None
        cases = self.neighbours(descriptor, _NEARBY, not_of_patient)[0]
        return self.qualities[cases], self.amounts[cases]

    def neighbours(
        self, descriptor: np.ndarray, count: int, not_of_patient: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` cases, nearest first, and their distances in standard deviations."""
        query = np.nan_to_num((descriptor - self.centre) / self.scale)
        allowed = None
        if not_of_patient is not None:
            allowed = lambda case: self.patients[case] != not_of_patient  # noqa: E731
        count = min(count, len(self.patients))
        while count:
            try:
                cases, squares = self.index.knn_query(query, count, 1, allowed)
                return cases[0].astype(np.int64), np.sqrt(squares[0] / len(query))
            except RuntimeError:  # hnswlib's answer when it reaches fewer cases than that
                count //= 2
        return np.empty(0, np.int64), np.empty(0)
