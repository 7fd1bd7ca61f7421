"""Dealing patients into folds for cross-validation."""

from collections.abc import Collection, Sequence

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.splits import Split
from tumorboard.datasets.stratify import hold_out
from tumorboard.errors import TumorboardError


def deal_folds(cases: Sequence[AuditedCase], count: int, seed: int) -> list[set[int]]:
    """The groups in each fold. Each is held out in turn, with near its share of every class."""
    groups = {audited.group for audited in cases}
    if len(groups) < 2 * count:
        raise TumorboardError(
            f"{count} folds need {2 * count} patients, or groups of like scans, and there are "
            f"{len(groups)}. Ask for fewer folds."
        )
    folds = []
    for left in range(count, 1, -1):
        remaining = [audited for audited in cases if audited.group in groups]
        folds.append(set(hold_out(remaining, {"validation": 1 / left}, seed)))
        groups -= folds[-1]
    return [*folds, groups]


def outer_splits(
    cases: Sequence[AuditedCase], count: int, validation: float, seed: int, seen: Collection[int]
) -> list[Split]:
    """Each fold in turn as the test part, and last a split with none. `seen` groups only train."""
    new, splits = [audited for audited in cases if audited.group not in seen], []
    for fold in (*deal_folds(new, count, seed), set()):
        others = [audited for audited in new if audited.group not in fold]
        held = hold_out(others, {"validation": validation}, seed) if validation else {}
        train = [one for one in cases if one.group not in fold and one.group not in held]
        own = [one for one in others if one.group in held]
        splits.append(Split(train, own, [one for one in new if one.group in fold], []))
    return splits
