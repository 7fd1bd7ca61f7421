"""The pictures of the patients with the lowest scores."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.case_pictures import CasePicture, heat_picture, mask_picture
from tumorboard.reports.scores_text import unit_of
from tumorboard.scans import read_scan
from tumorboard.scans.scan import Scan
from tumorboard.tasks import Task
from tumorboard.tasks.reporting import reporter_of

_MOST_SHOWN = {2: 6, 3: 3}
"""By the scans' number of axes."""
_MOST_EXPLAINED = 3
"""Grad-CAM takes a pass of the network's end for each place, so only a few get one."""


class WorstCase(NamedTuple):
    name: str
    caption: str
    picture: CasePicture
    review_reasons: tuple[str, ...]


def worst_cases(card: Scorecard, predictor: Predictor, audit: Audit) -> Iterator[WorstCase]:
    ranked = islice(ranked_cases(card, unit_of(audit.by_patient)), _MOST_SHOWN[audit.dimensions])
    for rank, (case, caption) in enumerate(ranked):
        scan = read_scan(case.source)
        explain = card.task.heat_map == "grad_cam" and rank < _MOST_EXPLAINED
        answer = predictor.predict(scan, explain=explain)
        picture = overlay(card.task, case, scan, answer, audit)
        picture = picture or heat_picture(scan, answer.grad_cam)
        yield WorstCase(case.name, caption, picture, answer.review_reasons)


def ranked_cases(card: Scorecard, unit: str) -> Iterator[tuple[Case, str]]:
    """Patients from the lowest score up, each with the scan that cost them most, and a caption."""
    reporter, counts, places = reporter_of(card.task), card.counts(), defaultdict(list)
    for place, audited in enumerate(card.cases):
        places[audited.group].append(place)
    errors = np.array([card.task.error(count) for count in counts])

    def rank(own: list[int]) -> tuple[float, float]:
        score = reporter.score(counts[own])
        return 1.0 if score is None else score, -errors[own].mean()

    for own in sorted(places.values(), key=rank):
        case = card.cases[own[shown := int(errors[own].argmax())]].case
        if caption := reporter.caption(counts[own], shown, case, unit):
            yield case, caption


def overlay(
    task: Task, case: Case, scan: Scan, answer: Prediction, audit: Audit
) -> CasePicture | None:
    """None for a task that draws nothing."""
    regions = reporter_of(task).regions(answer, task.truth(case, scan, audit))
    return mask_picture(scan, regions) if regions and regions.names else None
