"""Running members on the cases that they have not seen, and fitting what rests on whole answers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.evidence import CaseSample, Evidence, rows_per_case, sample_case
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.shrinkage import FEWEST_PATIENTS, plainest_of_the_best
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.planning.course import Course
from tumorboard.planning.export import Witnesses
from tumorboard.planning.preparation import Track
from tumorboard.tasks import Task
from tumorboard.tasks.intervals import headline
from tumorboard.training.examples import TARGET_SCALE
from tumorboard.workers import ordered_map

_MOST_KEPT_BYTES = 1e9


@dataclass(frozen=True)
class Hearings:
    """Every member's whole answer on as many of the evidence's cases as is affordable, on disk."""

    cache: Cache
    cases: list[int]
    """Their places in the evidence."""
    patients: np.ndarray

    def __iter__(self) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """The members' probabilities, and the truth."""
        for number in range(len(self.cache)):
            heard = self.cache.get(number, "heard").astype(np.float32)
            yield list(heard), self.cache.get(number, "truth")


def validate(
    course: Course, witnesses: Witnesses, scratch: Path, track: Track
) -> tuple[Evidence, Hearings]:
    cache, held_out = course.cache, course.held_out
    fold_of = {case: number for number, fold in enumerate(course.folds) for case in fold}
    size = 2 * len(witnesses[0]) * sum(cache.get(case, "target").size for case in held_out)
    stride, samples = math.ceil(size / _MOST_KEPT_BYTES), list[CaseSample]()

    def hear(case: int) -> tuple[CaseSample, dict[str, np.ndarray]]:
        heard = _probabilities(course, witnesses[fold_of[case]], cache.get(case, "image"))
        truth = cache.get(case, "target") / np.float32(TARGET_SCALE)
        rows, descriptor = rows_per_case(len(held_out)), cache.get(case, "descriptor")
        whole = {"heard": np.stack(heard).astype(np.float16), "truth": truth > 0.5}
        return sample_case(heard, truth, rows, descriptor), whole

    def wholes() -> Iterator[dict[str, np.ndarray]]:
        at_once = share_cores(course.preprocessing.dimensions)[0]
        for sample, whole in ordered_map(hear, held_out, at_once):
            samples.append(sample)
            yield whole

    tracked = enumerate(track(wholes(), "validating", len(held_out)))
    kept = Cache.write(
        scratch / f"{course.task.name}.hearings", (one for n, one in tracked if n % stride == 0)
    )
    evidence = Evidence.gather(samples, course.patients[held_out].tolist(), course.search_loss)
    cases = list(range(0, len(held_out), stride))
    return evidence, Hearings(kept, cases, evidence.patients[cases])


def _probabilities(
    course: Course, members: Mapping[str, Member], image: np.ndarray
) -> list[np.ndarray]:
    opinions = {name: one([image])[0] for name, one in members.items() if not one.inputs}
    measured = course.preprocessing.measure(image)
    return [
        member.conclude(opinions, measured) if member.inputs else opinions[name].probabilities
        for name, member in members.items()
    ]


def choose_decoding(
    task: Task, hearings: Hearings, weights: Sequence[np.ndarray]
) -> tuple[Task, float]:
    """The task with its way of decoding fitted, and its score. `weights` are by evidence case."""
    enough = len(set(hearings.patients)) >= FEWEST_PATIENTS
    options = task.decodings() if enough else [task]
    rows = []
    for case, (heard, truth) in zip(hearings.cases, hearings, strict=True):
        fused = fuse(heard, weights[case])
        rows.append([option.tally(fused, truth) for option in options])
    shares = [task.shares(tallies, hearings.patients) for tallies in np.array(rows).swapaxes(0, 1)]
    chosen = 0
    if len(options) > 1:
        chosen = plainest_of_the_best(np.array([(below - above).sum(1) for above, below in shares]))
    return options[chosen], float(headline(shares[chosen]))
