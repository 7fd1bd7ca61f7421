"""What a task must say about its results. `counts` has `Task.count`'s result for each case."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.tasks.exhibits import Exhibit
from tumorboard.tasks.intervals import headline
from tumorboard.tasks.task import Findings, Task

OwnTask = TypeVar("OwnTask", bound=Task)


class Measure(NamedTuple):
    """A score in a form that can be resampled by patient."""

    name: str
    meaning: str
    """What it is, and which way is good."""
    shares: np.ndarray
    """As `Task.shares` gives."""
    output: str | None = None
    """The region whose share of the headline score this is."""
    compared: bool = False
    """Whether its gain over the plain mean is given, as the headline's is."""


class Regions(NamedTuple):
    """A predicted and a true mask, each as (regions, *grid) booleans."""

    names: Sequence[str]
    predicted: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class Reporter(ABC, Generic[OwnTask]):
    """`unit` is "patient", or "group" where there are no ids."""

    title: ClassVar[str]
    failure: ClassVar[str]
    """What `failed` means, to follow "scans had"."""
    task: OwnTask

    @abstractmethod
    def measures(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Measure]:
        """The scores of the summary, the headline first."""

    @abstractmethod
    def weaknesses(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[str]:
        """Sentences on where the model fails."""

    @abstractmethod
    def exhibits(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Exhibit]:
        """Tables and plots."""

    @abstractmethod
    def failed(self, count: np.ndarray) -> bool: ...

    @abstractmethod
    def caption(self, counts: np.ndarray, shown: int, case: Case, unit: str) -> str | None:
        """For one of a patient's cases among the worst. None if the patient is not to be shown."""

    @abstractmethod
    def rows(self, count: np.ndarray, audited: AuditedCase) -> list[dict[str, Any]]:
        """This case in the table of cases."""

    def regions(self, answer: Findings, truth: np.ndarray) -> Regions | None:
        """What to draw on the scan."""
        return None

    def for_labels_of(self, cases: Sequence[Case]) -> Task:
        """The task as it should be scored on these cases."""
        return self.task

    def score(self, counts: np.ndarray) -> float | None:
        """The headline score of one patient's cases. None where there is nothing to score."""
        shares = self.task.shares(counts, np.zeros(len(counts), int))
        return float(headline(shares)) if shares[1].any() else None


def patient_sums(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """(2, cases, parts) numerators and denominators, summed over each patient's cases."""
    numbers = np.unique(patients, return_inverse=True)[1]
    sums = np.zeros((numbers.max() + 1, 2, values.shape[2]))
    np.add.at(sums, numbers, values.swapaxes(0, 1))
    return sums.swapaxes(0, 1)
