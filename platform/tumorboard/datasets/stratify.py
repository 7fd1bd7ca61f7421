"""Picks whole groups to hold out, so that each part gets near its share of every class."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import SplitPart


def hold_out(
    cases: Sequence[AuditedCase], shares: Mapping[SplitPart, float], seed: int
) -> dict[int, SplitPart]:
    """The part of each held-out group. Every class keeps at least one group for training."""
    counts = _class_counts_in_shuffled_order(cases, seed)
    totals: Counter[str] = Counter()
    groups_of: dict[str, list[int]] = defaultdict(list)
    for group, count in counts.items():
        totals.update(count)
        for label in count:
            groups_of[label].append(group)
    in_training = totals.copy()
    held: dict[SplitPart, Counter[str]] = {part: Counter() for part in shares}
    part_of: dict[int, SplitPart] = {}

    def can_leave(group: int) -> bool:
        return group not in part_of and all(
            in_training[label] > count for label, count in counts[group].items()
        )

    def added_error(group: int, part: SplitPart) -> float:
        """The change in the part's squared distance from its share of each class."""
        return sum(
            count * (count + 2 * (held[part][label] - shares[part] * totals[label])) / totals[label]
            for label, count in counts[group].items()
        )

    def move(group: int, part: SplitPart) -> None:
        part_of[group] = part
        held[part].update(counts[group])
        in_training.subtract(counts[group])

    # First one group of each class for each part, rare classes choosing first.
    for part in shares:
        for label in sorted(totals, key=lambda label: (len(groups_of[label]), label)):
            free = [] if held[part][label] else list(filter(can_leave, groups_of[label]))
            if free:
                # The first that fits, not the best fit: that would always be the same patient.
                errors = [max(added_error(group, part), 0) for group in free]
                move(free[errors.index(min(errors))], part)
    for part in shares:
        for group in counts:
            if can_leave(group) and added_error(group, part) < 0:
                move(group, part)
    return part_of


def _class_counts_in_shuffled_order(
    cases: Sequence[AuditedCase], seed: int
) -> dict[int, Counter[str]]:
    """The order comes from case names, so that neither file order nor group numbers matter."""
    members: dict[int, list[AuditedCase]] = defaultdict(list)
    for audited in cases:
        members[audited.group].append(audited)

    def lot(group: int) -> bytes:
        first_name = min(audited.case.name for audited in members[group])
        return hashlib.sha256(f"{seed}:{first_name}".encode(errors="replace")).digest()

    return {
        group: Counter((audited.case.label or "").casefold() for audited in members[group])
        for group in sorted(members, key=lot)
    }
