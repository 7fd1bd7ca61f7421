"""What must be the same throughout a data set. The majority decides; the rest become problems."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tumorboard.datasets.inspection import Inspected
from tumorboard.datasets.mask_scheme import MaskScheme, decide_scheme
from tumorboard.datasets.problems import Problem
from tumorboard.errors import ScanError
from tumorboard.scans import Channels


def agree_on_dimensions(
    found: list[Inspected], problems: list[Problem]
) -> tuple[int, list[Inspected]]:
    counts = Counter(len(each.shape) for each in _voters(found))
    dimensions = 3 if counts[3] > counts[2] else 2
    cause = "it is a slice among volumes" if dimensions == 3 else "it is a volume among slices"
    fix = "Keep slices and volumes in separate data sets."
    problems += [
        Problem(each.case.name, "dimensions", cause, fix)
        for each in found
        if len(each.shape) != dimensions
    ]
    return dimensions, [each for each in found if len(each.shape) == dimensions]


def agree_on_channels(
    found: list[Inspected], problems: list[Problem]
) -> tuple[Channels, list[Inspected]]:
    channels = Channels.of(each.channels for each in _voters(found))
    kept = []
    for each in found:
        try:
            channels.check(each.case.name, each.channels)
        except ScanError as error:
            problems.append(Problem.from_error(each.case.name, "channels", error))
        else:
            kept.append(each)
    return channels, kept


def agree_on_masks(
    found: list[Inspected],
    problems: list[Problem],
    requested: str | None,
    declared: MaskScheme | None,
    name_of: Callable[[Path], str],
) -> tuple[MaskScheme | None, list[Inspected]]:
    voters = _voters([each for each in found if each.mask_values is not None])
    scheme = decide_scheme((e.mask_values for e in voters if e.mask_values), requested, declared)
    kept = []
    for each in found:
        if each.case.mask is not None and each.mask_values is not None:
            name = name_of(each.case.mask)
            try:
                scheme.check(each.mask_values, name)
            except ScanError as error:
                problems.append(Problem.from_error(name, "bad_mask", error))
                continue
        kept.append(each)
    return scheme if any(each.case.mask for each in kept) else None, kept


def _voters(found: list[Inspected]) -> list[Inspected]:
    """Test cases have no say in what is learned."""
    return [each for each in found if each.case.part != "test"] or found
