"""Dealing patients into folds for cross-validation."""

from collections.abc import Sequence

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.stratify import hold_out
from tumorboard.errors import TumorboardError


def deal_folds(cases: Sequence[AuditedCase], count: int, seed: int) -> list[set[int]]:
    """The groups in each fold. Each is held out in turn, with near its share of every class."""
    groups = {audited.group for audited in cases}
    if len(groups) < 2 * count:
        raise TumorboardError(
            f"{count} folds need {2 * count} patients outside the test part, and there are "
            f"{len(groups)}. Give fewer `folds`."
        )
    folds = []
    for left in range(count, 1, -1):
        remaining = [audited for audited in cases if audited.group in groups]
        folds.append(set(hold_out(remaining, {"validation": 1 / left}, seed)))
        groups -= folds[-1]
    return [*folds, groups]
