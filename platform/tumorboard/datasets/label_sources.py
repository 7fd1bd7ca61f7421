"""Deciding a scheme for each source of masks: a release, a table's rows, or files with segments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tumorboard.datasets.case import Case
from tumorboard.datasets.inspection import Inspected, InspectedMask
from tumorboard.datasets.label_check import is_confirmed, label_fault
from tumorboard.datasets.mask_scheme import (
    BINARY,
    BRATS_2021,
    BRATS_2023,
    BRATS_POST_TREATMENT,
    EACH_VALUE,
    EITHER_ADULT,
    NAMED_SCHEMES,
    SEGMENTS,
    MaskScheme,
    are_binary,
    scheme_of_values,
)
from tumorboard.datasets.mask_values import MaskValues
from tumorboard.datasets.named_segments import name_segments, scheme_of_segments
from tumorboard.datasets.releases import Release, release_of
from tumorboard.datasets.tissues import Tissue, name_key
from tumorboard.errors import TumorboardError

NAMED_SEGMENTS = "named segments"
_ADULT = (BRATS_2021, BRATS_2023)


@dataclass(frozen=True, eq=False)
class Sourced:
    """A case's mask, with what its own source takes it to mean."""

    case: Case
    mask: InspectedMask
    channels: tuple[str, ...]
    source: str = "masks"
    """Names no file and no patient."""
    scheme: MaskScheme = BINARY
    bound: dict[int, int] | None = None
    """For segments: each value in the mask, and its value in `scheme` if it has one."""

    @property
    def values(self) -> MaskValues:
        if self.bound is None:
            return self.mask.values
        return MaskValues(frozenset(self.bound.values()) - {0})

    @property
    def tissues(self) -> dict[int, Tissue | None]:
        tissues = self.scheme.tissues
        return tissues if self.bound is None else {v: tissues.get(b) for v, b in self.bound.items()}

    def fits(self, scheme: MaskScheme) -> bool:
        return self.values.values <= scheme.labels.keys()


def decide_sources(
    found: Sequence[Inspected], layout: str, requested: str | None, declared: MaskScheme | None
) -> list[Sourced]:
    """By what the user names, else by what the data declares, its files' names, or its values."""
    asked: dict[str, list[Sourced]] = defaultdict(list)
    by_release: dict[Release, list[Sourced]] = defaultdict(list)
    with_segments: list[Sourced] = []
    others: list[Sourced] = []
    for each in found:
        if each.mask is None or each.case.mask is None:
            continue
        one = Sourced(each.case, each.mask, each.channels)
        if segments := each.mask.segments:
            one = replace(one, bound={value: own[-1].number for value, own in segments.items()})
        if name := each.case.label_scheme or requested:
            source = f"rows marked {name}" if each.case.label_scheme else one.source
            asked[name].append(replace(one, source=source))
        elif not declared and segments:
            with_segments.append(one)
        elif not declared and (release := release_of(each.case.mask, layout)):
            by_release[release].append(replace(one, source=release.name))
        else:
            others.append(one)

    decided = [one for release, own in by_release.items() for one in _of_release(release, own)]
    if declared is not None:
        return _as_asked(asked) + _under(declared, others, unless_binary=declared.nested)
    decided = _with_pooled_years(decided + _by_values(others))
    return _as_asked(asked) + _by_segment_names(with_segments) + decided


def voters(masks: Sequence[Sourced]) -> list[Sourced]:
    """Test cases have no say in what is learned."""
    return [one for one in masks if one.case.part != "test"] or list(masks)


def _as_asked(asked: dict[str, list[Sourced]]) -> list[Sourced]:
    decided: list[Sourced] = []
    for name, own in asked.items():
        if name == EITHER_ADULT:
            decided += map(_as_adult, _under(BRATS_2023, own))
        elif name == EACH_VALUE:
            scheme = scheme_of_values(one.values for one in voters(own))
            decided += [replace(one, scheme=scheme) for one in own]
        else:
            decided += _under(NAMED_SCHEMES[name], own)
    return decided


def _under(scheme: MaskScheme, masks: list[Sourced], unless_binary: bool = False) -> list[Sourced]:
    """Segments are bound by number only where the scheme has none of their names."""
    # Binary masks are sometimes filed under BraTS names; they have no regions to nest.
    if unless_binary and _are_drawn_and_binary(masks):
        scheme = BINARY
    decided = [replace(one, scheme=scheme) for one in masks if not one.mask.segments]
    with_segments = [one for one in masks if one.mask.segments]
    if not scheme.named:
        return decided + [replace(one, scheme=scheme) for one in with_segments]
    names = set(map(name_key, scheme.labels.values()))
    by_name = _by_segment_names(with_segments, keep_lone_name=True)
    for one, named in zip(with_segments, by_name, strict=True):
        if (values := named.scheme.values_in(scheme)) and named.bound:
            bound = {value: values[own] for value, own in named.bound.items()}
            decided.append(replace(named, scheme=scheme, bound=bound))
        elif names.isdisjoint(map(name_key, named.scheme.labels.values())):
            decided.append(replace(one, scheme=scheme))
        else:
            decided.append(named)
    return decided


def _by_values(masks: list[Sourced]) -> list[Sourced]:
    values = [one.values for one in voters(masks)]
    scheme = BINARY if are_binary(values) else scheme_of_values(values)
    return [replace(one, scheme=scheme) for one in masks]


def _by_segment_names(masks: list[Sourced], keep_lone_name: bool = False) -> list[Sourced]:
    files = [one.mask.segments or {} for one in masks]
    names = name_segments([(own, one.case.patient) for own, one in zip(files, masks, strict=True)])
    learned = set().union(
        *(
            regions
            for one, own in zip(masks, names, strict=True)
            if one.case.part != "test"
            for regions in own.values()
        )
    )
    known = [not learned or all(regions <= learned for regions in own.values()) for own in names]
    scheme, value_of = scheme_of_segments(
        [(file, own) for file, own, ok in zip(files, names, known, strict=True) if ok]
    )
    if keep_lone_name and scheme == BINARY and value_of:
        scheme = MaskScheme.of_labels(SEGMENTS, {1: min(min(value_of))})
    return [
        replace(
            one,
            source=NAMED_SEGMENTS,
            scheme=scheme,
            bound={
                value: value_of[regions] for value, regions in own.items() if regions in value_of
            },
        )
        for one, own in zip(masks, names, strict=True)
    ]


def _of_release(release: Release, masks: list[Sourced]) -> list[Sourced]:
    schemes = release.schemes
    if schemes[0].overlapping and _are_drawn_and_binary(masks):
        return [replace(one, scheme=BINARY) for one in masks]
    # A lone 4 may be a slip, and one with no 3 beside it the old number for enhancing tumour.
    if sum({3, 4} <= one.values.values for one in masks) < 2:
        schemes = (schemes[0], *(each for each in schemes[1:] if each != BRATS_POST_TREATMENT))
    # Two years of one release have the same names, and are told apart by their folders.
    by_folder: dict[str, list[Sourced]] = defaultdict(list)
    for one in masks:
        by_folder["/".join(one.mask.name.split("/")[:-2])].append(one)
    usual = _best_of(schemes, voters(masks))
    decided = []
    for own in by_folder.values():
        scheme = _best_of((usual, *schemes), own)
        decided += [replace(one, scheme=scheme) for one in own]
    return decided


def _best_of(schemes: Sequence[MaskScheme], masks: list[Sourced]) -> MaskScheme:
    """The first of those that the most masks fit, and then that the images speak for."""

    def support(scheme: MaskScheme) -> tuple[int, int]:
        tissues, fitting = scheme.tissues, [one.mask.measures for one in masks if one.fits(scheme)]
        votes = (is_confirmed(own, tissues) - bool(label_fault(own, tissues)) for own in fitting)
        return len(fitting), sum(votes)

    return max(schemes, key=support)


def _with_pooled_years(masks: list[Sourced]) -> list[Sourced]:
    """Where enhancing tumour is 4 in some masks and 3 in the rest, each is read as its own year."""
    pooled = [one for one in masks if one.scheme in _ADULT]
    unnamed = [one for one in masks if one.scheme.name == EACH_VALUE]
    if unnamed and _are_two_years(pooled + unnamed):
        if not pooled and not any("t1ce" in one.channels for one in unnamed):
            raise TumorboardError(
                "Some masks hold 1, 2 and 4 and others 1, 2 and 3, as when two years of BraTS are "
                "pooled. If 3 and 4 are both enhancing tumour, say so with "
                "--set reading.label_scheme=brats; if they are two classes, with "
                "--set reading.label_scheme=values."
            )
        pooled += unnamed
    elif not _are_two_years(pooled):
        return masks
    read_as = {one: _as_adult(one) for one in pooled}
    for one in pooled:
        # Under the new names a 4 may be a resection cavity, so the images must show that it is not.
        if one.scheme == BRATS_2023 and not is_confirmed(one.mask.measures, read_as[one].tissues):
            del read_as[one]
    return [read_as.get(one, one) for one in masks]


def _are_two_years(masks: list[Sourced]) -> bool:
    """Both numberings are there, and next to no mask fits neither."""
    whole = min(sum(one.values.values == year.labels.keys() for one in masks) for year in _ADULT)
    return whole > 10 * sum(not any(map(one.fits, _ADULT)) for one in masks)


def _as_adult(one: Sourced) -> Sourced:
    schemes = (one.scheme, *_ADULT) if one.scheme in _ADULT else _ADULT
    return replace(one, scheme=next(filter(one.fits, schemes), schemes[0]))


def _are_drawn_and_binary(masks: list[Sourced]) -> bool:
    values = [one.values for one in voters(masks) if not one.values.empty]
    return bool(values) and are_binary(values) and not any(one.mask.segments for one in masks)
