"""Running trained members on validation cases for evidence, and on test cases for scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.case import Case
from tumorboard.ensemble.descriptor import describe
from tumorboard.ensemble.evidence import CaseSample, rows_per_case, sample_case
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.methods import Method
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan
from tumorboard.tasks import Task
from tumorboard.training.examples import TARGET_SCALE
from tumorboard.workers import ordered_map


@dataclass(frozen=True)
class Assessor:
    task: Task
    preprocessing: Preprocessing
    members: Mapping[str, Member]

    @property
    def cases_at_once(self) -> int:
        return share_cores(self.preprocessing.dimensions)[0]

    def probabilities(self, image: np.ndarray) -> list[np.ndarray]:
        """Every member's, in order."""
        opinions = {name: one([image])[0] for name, one in self.members.items() if not one.inputs}
        measured = self.preprocessing.measure(image)
        return [
            member.conclude(opinions, measured) if member.inputs else opinions[name].probabilities
            for name, member in self.members.items()
        ]

    def samples(self, cache: Cache) -> Iterator[CaseSample]:
        """Whole predictions are dropped case by case, so memory does not grow with the cases."""

        def sample(case: int) -> CaseSample:
            image = cache.get(case, "image")
            truth = cache.get(case, "target") / np.float32(TARGET_SCALE)
            rows = rows_per_case(len(cache))
            return sample_case(self.probabilities(image), truth, rows, describe(image))

        return ordered_map(sample, range(len(cache)), self.cases_at_once)

    def tallies(
        self, methods: Mapping[str, Method], audit: Audit, cases: Sequence[Case]
    ) -> Iterator[Mapping[str, np.ndarray]]:
        """For each case, a tally under every method, on the scan's own grid. Members run once."""
        task = self.task

        def tally(case: Case) -> dict[str, np.ndarray]:
            scan = read_scan(case.source)
            image, placement = self.preprocessing.prepare(scan)
            truth = task.truth(case, scan, audit)
            outputs, descriptor = self.probabilities(image), describe(image)
            used = {name: tuple(method.weights_for(descriptor)) for name, method in methods.items()}
            by_weights = {
                weights: task.tally(
                    task.to_scan(fuse(outputs, np.array(weights)), placement), truth
                )
                for weights in set(used.values())
            }
            return {name: by_weights[weights] for name, weights in used.items()}

        return ordered_map(tally, cases, self.cases_at_once)
