"""What differs between the validation and the test cases, to explain a gap between their scores."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import familiarity_file
from tumorboard.datasets.audited import AuditedCase
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.errors import ScanError
from tumorboard.inference.preprocess import Preprocess
from tumorboard.scans import read_scan
from tumorboard.scans.scan import Scan

Cases = Sequence[AuditedCase]
_LEAST_GAP_IN_SHARES = 0.1
_LEAST_RATIO = 1.15
_LEAST_UNFAMILIAR = 0.1
_MOST_SHOWN = 4
_MOST_READ = {2: 100, 3: 6}
"""Scans from each part, by their number of axes. The run's time limit is nearly spent."""


def differences(bundle: Bundle, task: str, validation: Cases, test: Cases) -> Iterator[str]:
    """Each is a phrase that gives the validation cases' figure first."""
    parts = validation, test
    yield from _shares("class shares", parts, lambda one: one.case.label)
    yield from _shares("modality", parts, lambda one: one.modality)
    marks = {True: "with a lesion", False: "empty", None: None}
    yield from _shares("masks", parts, lambda one: marks[one.marked])
    yield from _medians("size", [[one.shape for one in part] for part in parts])
    yield from _medians("spacing", [[one.spacing for one in part if one.spacing] for part in parts])

    familiarity = None
    if familiarity_file(task) in bundle.manifest.checksums:
        familiarity = Familiarity.load(bundle.file(familiarity_file(task)))
    preprocess, most = Preprocess(bundle), _MOST_READ[len(test[0].shape)]
    before = [(scan.array.mean(),) for scan in _some_scans(validation, most)]
    after, unfamiliar = [], []
    for scan in _some_scans(test, most):
        after.append((scan.array.mean(),))
        if familiarity:
            unfamiliar.append(
                familiarity.ood_score(preprocess(scan).descriptors[task].statistics) > 1
            )
    yield from _medians("intensity", [before, after])
    if sum(unfamiliar) > _LEAST_UNFAMILIAR * len(unfamiliar):
        yield f"{sum(unfamiliar)} of {len(unfamiliar)} test scans checked are unfamiliar"


def _some_scans(cases: Cases, most: int) -> Iterator[Scan]:
    for place in np.linspace(0, len(cases) - 1, min(len(cases), most)).round().astype(int):
        with suppress(ScanError):  # a file that has gone since must not cost the run its bundle
            yield read_scan(cases[place].case.source)


def _shares(
    what: str, parts: Sequence[Cases], kind_of: Callable[[AuditedCase], Hashable]
) -> Iterator[str]:
    one, other = (Counter(filter(None, map(kind_of, part))) for part in parts)
    if not (one and other):
        return
    shares = {kind: (one[kind] / one.total(), other[kind] / other.total()) for kind in one | other}
    shown = [
        f"{kind} {first:.0%} against {second:.0%}"
        for kind, (first, second) in sorted(shares.items(), key=lambda item: -np.ptp(item[1]))
        if abs(first - second) >= _LEAST_GAP_IN_SHARES
    ]
    if shown:
        yield f"{what} ({', '.join(shown[:_MOST_SHOWN])})"


def _medians(what: str, parts: Sequence[Sequence[Sequence[float]]]) -> Iterator[str]:
    if not all(parts):
        return
    medians = np.array([np.median(part, 0) for part in parts])
    if (np.ptp(medians, 0) > (_LEAST_RATIO - 1) * np.abs(medians).min(0)).any():
        first, second = (" x ".join(f"{value:.4g}" for value in row) for row in medians)
        yield f"typical {what} ({first} against {second})"
