"""How well a model knows when it is wrong: its review flags and its expected Dice."""

from collections.abc import Iterator, Mapping

import numpy as np

from tumorboard.inference.outcomes import Scored, SelfAssessment
from tumorboard.inference.scoring import Scorecard
from tumorboard.schema import Record
from tumorboard.tasks.reporting import reporter_of

_FEWEST_TO_CORRELATE = 3


class ReviewScores(Record):
    scans: int
    flagged: int
    failure: str
    """What counts as one: the wrong class, or a Dice under 0.5."""
    failures: int
    failures_flagged: int
    expected_dice_correlation: float | None = None
    """Pearson's, over the scans in which either mask marks something."""
    expected_dice_error: float | None = None
    """The mean of the absolute differences from the true Dice."""


def review_scores(scored: Scored) -> ReviewScores:
    names = {one.case.name for card in scored.cards for one in card.cases}
    flagged = {name for name in names if scored.outcomes[name].review_reasons}
    failures = {
        one.case.name
        for card in scored.cards
        for one, count in zip(card.cases, card.counts(), strict=True)
        if reporter_of(card.task).failed(count)
    }
    expected, true, _ = expectations(scored)
    varied = len(true) >= _FEWEST_TO_CORRELATE and np.ptp(true) and np.ptp(expected)
    return ReviewScores(
        scans=len(names),
        flagged=len(flagged),
        failure=" or ".join(reporter_of(card.task).failure for card in scored.cards),
        failures=len(failures),
        failures_flagged=len(failures & flagged),
        expected_dice_correlation=np.corrcoef(expected, true)[0, 1] if varied else None,
        expected_dice_error=np.abs(expected - true).mean() if len(true) else None,
    )


def expectations(scored: Scored) -> np.ndarray:
    """(3, scans): the expected Dice, the true one, and whether the scan was flagged."""
    rows = [row for card in scored.cards if card.task.dense for row in _of(card, scored.outcomes)]
    return np.array(rows, float).reshape(-1, 3).T


def _of(
    card: Scorecard, outcomes: Mapping[str, SelfAssessment]
) -> Iterator[tuple[float, float, bool]]:
    for one, count in zip(card.cases, card.counts(), strict=True):
        outcome, true = outcomes[one.case.name], reporter_of(card.task).score(count[None])
        if outcome.expected_dice is not None and true is not None:
            yield outcome.expected_dice, true, bool(outcome.review_reasons)
