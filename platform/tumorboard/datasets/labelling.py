"""Mapping every source of masks to one scheme, and leaving out the masks that do not fit theirs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tumorboard.datasets.audited import LabelMapping
from tumorboard.datasets.inspection import Inspected
from tumorboard.datasets.label_check import is_confirmed, label_fault
from tumorboard.datasets.label_sources import NAMED_SEGMENTS, Sourced, decide_sources, voters
from tumorboard.datasets.mask_scheme import BINARY, BRATS_SCHEMES, SEGMENTS, MaskScheme
from tumorboard.datasets.names import is_healthy
from tumorboard.datasets.options import DataOptions
from tumorboard.datasets.problems import DataProblem
from tumorboard.errors import ScanError, TumorboardError


@dataclass(frozen=True)
class Labelling:
    scheme: MaskScheme | None
    mappings: tuple[LabelMapping, ...]


def agree_on_labels(
    found: list[Inspected],
    problems: list[DataProblem],
    layout: str,
    options: DataOptions,
    declared: MaskScheme | None,
) -> tuple[Labelling, list[Inspected]]:
    """The cases that are kept say how their masks are renumbered."""
    masks = decide_sources(found, layout, options.label_scheme, declared)
    # Where the sequences are in doubt, the images can say nothing of the labels.
    doubted = {e.case.name for e in found if e.sequence_faults and options.check_sequences}
    faults = {
        one: fault
        for one in masks
        if (fault := _fault(one, options.check_labels and one.case.name not in doubted))
    }
    _stop_if_most_disagree(masks, faults)
    problems += faults.values()
    sound = [one for one in masks if one not in faults]
    if not sound:
        return Labelling(None, ()), [each for each in found if each.mask is None]

    scheme = _common_scheme(voters(sound))
    values_of: dict[int, dict[int, int] | None] = {}
    cases, counts = {}, Counter[LabelMapping]()
    for one in sound:
        if id(one.scheme) not in values_of:
            values_of[id(one.scheme)] = one.scheme.values_in(scheme)
        if (values := {} if one.values.empty else values_of[id(one.scheme)]) is None:
            cause = f"its labels ({_listed(one.scheme)}) are not the set's ({_listed(scheme)})"
            problems.append(
                DataProblem(one.mask.name, "bad_mask", cause, "Leave it out of this set.")
            )
            continue
        renumbering = {v: values.get(own, 0) for v, own in (one.bound or {}).items()} or values
        if one.bound is None and all(old == new for old, new in values.items()):
            renumbering = {}
        cases[one.case.name] = one.case.reading(renumbering=tuple(sorted(renumbering.items())))
        if values:
            counts[_mapping(one, values, scheme)] += 1
    # Other schemes may mark organs, which a healthy scan has too.
    marks_lesions = scheme == BINARY or scheme in BRATS_SCHEMES
    for case in (each.case for each in found if each.mask is None):
        cases[case.name] = replace(case, lesion_free=marks_lesions and is_healthy(case.label))
    kept = [replace(each, case=cases[each.case.name]) for each in found if each.case.name in cases]
    return Labelling(scheme, tuple(replace(m, masks=n) for m, n in counts.most_common())), kept


def _fault(one: Sourced, check_images: bool) -> DataProblem | None:
    name = one.mask.name
    if one.bound is not None and one.bound.keys() != one.mask.values.values:
        cause = f"it has a segment that no training mask has (they have {_listed(one.scheme)})"
        return DataProblem(name, "bad_mask", cause, "Rename the segment, or remove it.")
    try:
        one.scheme.check(one.values, name)
    except ScanError as error:
        return DataProblem.from_error(name, "bad_mask", error)
    if check_images and one.mask.measures and (why := label_fault(one.mask.measures, one.tissues)):
        fix = (
            "Check the mask's numbering and which scan is T1c, name the right scheme with --set "
            "reading.label_scheme=NAME, or overrule this with --set reading.check_labels=false."
        )
        return DataProblem(name, "labels", f"read as '{one.scheme.name}', {why}", fix)
    return None


def _stop_if_most_disagree(masks: list[Sourced], faults: dict[Sourced, DataProblem]) -> None:
    """The rest then fit only by chance: they lack the label that would give them away."""
    groups: dict[tuple[str, str], list[Sourced]] = defaultdict(list)
    for one in masks:
        if not one.values.empty or one in faults:
            groups["", "the set"].append(one)
            groups[one.source, "its source"].append(one)
            if one.case.part:
                groups[one.case.part, "its part"].append(one)
    for (source, _), own in groups.items():
        wrong = [faults[one] for one in own if one in faults]
        against = sum(problem.kind == "labels" for problem in wrong)
        most = 2 * len(wrong) > len(own) and (len(wrong) > 1 or not source)
        if most or against > max(2, sum(is_confirmed(o.mask.measures, o.tissues) for o in own)):
            raise TumorboardError(
                f"{len(wrong):,} of {len(own):,} masks{f' ({source})' if source else ''} disagree "
                f"with their label scheme, so the rest cannot be trusted either. {wrong[0]}"
            )


def _common_scheme(masks: Sequence[Sourced]) -> MaskScheme:
    drawn = [one for one in masks if not one.values.empty] or masks
    sources = {(one.source, id(one.scheme)): one.scheme for one in drawn}
    schemes = list(sources.values())
    for candidate in [*(each for each in BRATS_SCHEMES if each in schemes), *schemes]:
        if all(each.values_in(candidate) for each in schemes):
            return candidate
    held = "; ".join(f"{source}: {_listed(own)}" for (source, _), own in sources.items())
    raise TumorboardError(
        f"The masks come from sources whose labels cannot be matched by name ({held}). Give one "
        "source at a time, say what each row's labels are in a table's label_scheme column, or "
        "take all by number with --set reading.label_scheme=values."
    )


def _mapping(one: Sourced, values: dict[int, int], scheme: MaskScheme) -> LabelMapping:
    by_name = one.source == NAMED_SEGMENTS
    labels = tuple(
        (one.scheme.labels[old] if by_name else str(old), scheme.labels.get(new, "background"))
        for old, new in values.items()
    )
    return LabelMapping(one.source, SEGMENTS if by_name else one.scheme.name, labels)


def _listed(scheme: MaskScheme) -> str:
    return ", ".join(list(scheme.labels.values())[:8])
