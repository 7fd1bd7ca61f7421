"""Running trained members on validation cases for evidence, and on test cases for scores."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.case import Case
from tumorboard.ensemble.descriptor import describe
from tumorboard.ensemble.evidence import CaseSample, rows_per_case, sample_case
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.router import route
from tumorboard.ensemble.selection import ROUTED, Ensemble
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.stages import Member
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan
from tumorboard.training.examples import TARGET_SCALE
from tumorboard.workers import ordered_map


def sample_cases(
    members: Sequence[Member], cache: Cache
) -> Iterator[tuple[CaseSample, np.ndarray]]:
    """Each cached case's sample and descriptor. Whole predictions are dropped case by case."""

    def sample(case: int) -> tuple[CaseSample, np.ndarray]:
        image = cache.get(case, "image")
        truth = cache.get(case, "target") / np.float32(TARGET_SCALE)
        outputs = [member([image])[0] for member in members]
        return sample_case(outputs, truth, rows_per_case(len(cache))), describe(image)

    return ordered_map(sample, range(len(cache)), share_cores(len(members[0].window))[0])


def tally_cases(
    members: Sequence[Member],
    preprocessing: Preprocessing,
    ensemble: Ensemble,
    audit: Audit,
    cases: Sequence[Case],
) -> Iterator[Mapping[str, np.ndarray]]:
    """For each case, a tally under every weighting, on the scan's own grid. Members run once."""
    task = members[0].task

    def tally(case: Case) -> dict[str, np.ndarray]:
        scan = read_scan(case.source)
        image, placement = preprocessing.prepare(scan)
        truth = task.truth(case, scan, audit)
        outputs = [member([image])[0] for member in members]
        routed = route(ensemble.routing, ensemble.knowledge, describe(image))
        methods = ensemble.rivals | {ROUTED: routed}
        by_weights = {
            weights: task.tally(task.to_scan(fuse(outputs, np.array(weights)), placement), truth)
            for weights in {tuple(weights) for weights in methods.values()}
        }
        return {method: by_weights[tuple(weights)] for method, weights in methods.items()}

    return ordered_map(tally, cases, share_cores(preprocessing.dimensions)[0])
