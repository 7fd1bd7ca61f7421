"""What must be the same throughout a data set. The majority decides; the rest become problems."""

from collections import Counter
from dataclasses import replace
from statistics import median_low

from tumorboard.datasets.inspection import Inspected
from tumorboard.datasets.problems import DataProblem
from tumorboard.errors import ScanError
from tumorboard.scans import Channels

_SEQUENCE_CHECKS = (
    ("alignment_doubts", "Look at the study", "studies have sequences that may not be aligned"),
    (
        "sequence_faults",
        "Check which file is which",
        "scans have channels that are not the sequences they are named as",
    ),
)


def agree_on_dimensions(
    found: list[Inspected], problems: list[DataProblem]
) -> tuple[int, list[Inspected]]:
    counts = Counter(len(each.shape) for each in _voters(found))
    dimensions = 3 if counts[3] > counts[2] else 2
    cause = "it is a slice among volumes" if dimensions == 3 else "it is a volume among slices"
    fix = "Keep slices and volumes in separate data sets."
    problems += [
        DataProblem(each.case.name, "dimensions", cause, fix)
        for each in found
        if len(each.shape) != dimensions
    ]
    return dimensions, [each for each in found if len(each.shape) == dimensions]


def agree_on_channels(
    found: list[Inspected], problems: list[DataProblem]
) -> tuple[Channels, list[Inspected]]:
    channels = Channels.of(each.channels for each in _voters(found))
    kept = []
    for each in found:
        try:
            channels.check(each.case.name, each.channels)
        except ScanError as error:
            problems.append(DataProblem.from_error(each.case.name, "channels", error))
        else:
            kept.append(each)
    return channels, kept


def agree_on_sequences(
    found: list[Inspected], problems: list[DataProblem], objections: list[str]
) -> list[Inspected]:
    """A misplaced sequence may also look misnamed, so alignment is judged first."""
    for field, check, what in _SEQUENCE_CHECKS:
        fix = f"{check}, or overrule this with --set reading.check_sequences=false."
        faults = {
            each: DataProblem(each.case.name, "sequences", " ".join(own).rstrip("."), fix)
            for each in found
            if (own := getattr(each, field))
        }
        found = _leave_out_a_few(found, faults, len(found), what, problems, objections)
    return found


def agree_on_drawn_slices(
    found: list[Inspected], problems: list[DataProblem], objections: list[str], undrawn: str | None
) -> list[Inspected]:
    """Taken as background, the slices between drawn ones teach a model to leave gaps."""
    sparse = {each: each.mask.sparse for each in found if each.mask and each.mask.sparse}
    steps = [own.step for own in sparse.values() if own.step]
    if not steps or undrawn == "background":
        return found
    if undrawn == "ignore":
        ignoring = {
            each: each.reading(sparse=replace(own, step=own.step or median_low(steps)))
            for each, own in sparse.items()
        }
        return [ignoring.get(each, each) for each in found]
    fix = (
        "Leave the others out of the loss and the scores with --set reading.undrawn_slices=ignore, "
        "or, if they do hold no lesion, use --set reading.undrawn_slices=background."
    )
    faults = {
        each: DataProblem(
            each.mask.name, "undrawn_slices", f"only one slice in {own.step} is drawn", fix
        )
        for each, own in sparse.items()
        if each.mask and own.step
    }
    # A mask of one or two slices shows nothing either way.
    judged = sum(bool(e.mask and not e.mask.values.empty) for e in found) - len(sparse) + len(steps)
    what = "masks are drawn on only some of their slices"
    return _leave_out_a_few(found, faults, judged, what, problems, objections)


def _leave_out_a_few(
    found: list[Inspected],
    faults: dict[Inspected, DataProblem],
    judged: int,
    what: str,
    problems: list[DataProblem],
    objections: list[str],
) -> list[Inspected]:
    """A fault that most cases have is the set's, and the rest may only have escaped notice."""
    if 2 * len(faults) > judged:
        objections.append(f"{len(faults):,} of {judged:,} {what}. {next(iter(faults.values()))}")
        return found
    problems += faults.values()
    return [each for each in found if each not in faults]


def _voters(found: list[Inspected]) -> list[Inspected]:
    """Test cases have no say in what is learned."""
    return [each for each in found if each.case.part != "test"] or found
