"""Joins cases into groups, the units that never cross a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from tumorboard.datasets.case import Case
from tumorboard.datasets.duplicates import Links

# Likeness alone is weak evidence, so it may not chain a large share of the data into one group.
_LARGEST_LOOK_ALIKE_GROUP = 30
_LARGEST_LOOK_ALIKE_SHARE = 0.02


@dataclass(frozen=True)
class Grouping:
    group: list[int]
    leaked: list[bool]
    copy_sets: list[list[int]]
    """The positions of the cases that are copies of each other."""


def group_cases(cases: Sequence[Case], links: Links) -> Grouping:
    """Uses patient ids, pixels and the supplied parts, and never a label."""
    positions = range(len(cases))
    groups = DisjointSet(positions)
    for first, second in links.copies:
        groups.merge(first, second)
    members: dict[int, list[int]] = defaultdict(list)
    for at in positions:
        members[groups[at]].append(at)
    copy_sets = [copies for copies in members.values() if len(copies) > 1]

    first_of_patient: dict[str, int] = {}
    for at, case in enumerate(cases):
        if case.patient is not None:
            groups.merge(first_of_patient.setdefault(case.patient, at), at)

    parts: dict[int, set[str]] = defaultdict(set)
    for at, case in enumerate(cases):
        parts[groups[at]].add(case.part or "train")
    # The earliest part of a case's group: where its likeness to other cases matters.
    home = [min(parts[groups[at]], key=("train", "validation", "test").index) for at in positions]
    leaked = [case.part == "test" and home[at] != "test" for at, case in enumerate(cases)]

    largest = min(_LARGEST_LOOK_ALIKE_GROUP, _LARGEST_LOOK_ALIKE_SHARE * len(cases))
    for first, second in links.neighbours:
        if (
            cases[first].patient is None
            and cases[second].patient is None
            and home[first] == home[second]
            and groups.subset_size(first) + groups.subset_size(second) <= largest
        ):
            groups.merge(first, second)

    numbers: dict[int, int] = {}
    return Grouping(
        [numbers.setdefault(groups[at], len(numbers)) for at in positions], leaked, copy_sets
    )
