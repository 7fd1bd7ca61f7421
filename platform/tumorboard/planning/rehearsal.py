"""Exporting and running the untrained members, to fail early and to learn what time to keep."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.ensemble.methods import Method
from tumorboard.ensemble.router import Routing
from tumorboard.planning.course import Course
from tumorboard.planning.heads import fit_heads
from tumorboard.training.export import export_member

_SECONDS_TO_TIME = 0.4
_RIVALS = 3
_SECONDS_FOR_A_HEAD = 2.0


@dataclass(frozen=True)
class Rehearsal:
    export_seconds: float
    """For the slowest member."""
    assessment_seconds: float


def rehearse(course: Course, audit: Audit, scratch: Path) -> Rehearsal:
    folder, export_seconds = scratch / "rehearsal", 0.0
    for pupil in course.pupils:
        started, name = time.monotonic(), pupil.lesson.name
        examples = pupil.lesson.examples()
        export_member(name, pupil.built.network, examples, folder / member_folder(name))
        export_seconds = max(export_seconds, time.monotonic() - started)
    # The last candidate of each tuned member stands in for whichever will win.
    stand_ins = list({pupil.spec.name: pupil for pupil in course.pupils}.values())
    heads = fit_heads(course, course.assessor(stand_ins, folder), folder, scratch, rehearsing=True)
    after = _SECONDS_FOR_A_HEAD * len(heads)
    if cases := course.validation or course.test:
        assessor = course.assessor(stand_ins + heads, folder)
        count = len(assessor.members)
        drawn = np.random.default_rng(0).dirichlet(np.ones(count), _RIVALS + len(course.ensembles))
        methods = {str(row): Method(Routing(weights=row)) for row in [*np.eye(count), *drawn]}
        # Nothing is kept but the time.
        typical = sorted(cases, key=lambda one: np.prod(one.extent))[len(cases) // 2].case
        started, done = time.monotonic(), 0
        while time.monotonic() - started < _SECONDS_TO_TIME:
            done += len(list(assessor.tallies(methods, audit, [typical] * assessor.cases_at_once)))
        for_heads = min(course.head_cases, len(course.cache)) if heads else 0
        runs = len(course.test) + 0.8 * (len(course.validation) + for_heads)
        after += runs * (time.monotonic() - started) / done
    for pupil in course.pupils:
        pupil.built.network.cpu()
    return Rehearsal(export_seconds, after)
