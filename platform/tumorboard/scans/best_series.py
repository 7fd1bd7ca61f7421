"""Choosing one series of a study for each sequence, and saying why."""

import re
from collections.abc import Callable, Collection, Sequence

from tumorboard.scans.choice import SeriesChoice
from tumorboard.scans.scan import Part, ScanSource
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.scans.series import Coverage, DicomSeries, NamedBy

_SPINE = re.compile(r"spine|spinal|rachis|\b[hbl]ws\b|\bneck\b|cervical|lumbar|thoracic")
_HEAD = re.compile(r"brain|head|skull")
_WHOLE_BRAIN_MM = 110
_LEAST_SHARE_COVERED = 0.5
_MOST_RIVALS_NAMED = 5
_UNKNOWN = Coverage(0, 1000, is_axial=False, is_one_volume=False)
_GROUNDS = {
    NamedBy.TAGS: "Its acquisition tags say so.",
    NamedBy.DESCRIPTION: "Its description says so.",
    NamedBy.FILE: "Its file's name says so.",
    NamedBy.USER: "You named it.",
}
Criterion = tuple[Callable[[DicomSeries], float], str]
"""The higher is the better, and the words say what is wrong with the lower."""


def choose_series(
    study: Sequence[DicomSeries], wanted: Collection[str], drawn_on: Collection[str] = ()
) -> tuple[list[DicomSeries], tuple[SeriesChoice, ...]]:
    """The best series for each wanted sequence that the study has, and the reasons.

    `drawn_on` has the UIDs or file names of the series that a mask was drawn on.
    """

    def has_mask(series: DicomSeries) -> bool:
        return series.series_uid in drawn_on or series.files[0].name in drawn_on

    known = [series for series in study if series.sequence in SEQUENCES]
    has_head = not all(map(_is_of_spine, known))
    widest = max(map(_covered, known), default=0)

    def fault(series: DicomSeries) -> str | None:
        if series.named_by is NamedBy.USER or has_mask(series):
            return None
        if has_head and _is_of_spine(series):
            return "is not of the head"
        if 0 < _covered(series) < _LEAST_SHARE_COVERED * widest:
            return "covers only part of the head"
        return None

    chosen, choices = [], []
    for sequence in (one for one in SEQUENCES if one in wanted):
        criteria = _criteria(sequence, known, has_mask)
        rivals = [series for series in known if series.sequence == sequence]
        rivals.sort(key=lambda one: [not fault(one), *(f(one) for f, _ in criteria)], reverse=True)
        if not rivals:
            continue
        if fault(best := rivals[0]):
            choices.append(SeriesChoice(sequence, "none", f"{_title(best)} {fault(best)}."))
            continue
        reasons = [_GROUNDS[best.named_by]]
        for rival in rivals[1 : 1 + _MOST_RIVALS_NAMED]:
            worse = (words for score, words in criteria if score(rival) < score(best))
            reasons.append(f"{_title(rival)} {fault(rival) or next(worse, 'is no better')}.")
        chosen.append(best)
        choices.append(SeriesChoice(sequence, _title(best), " ".join(reasons), best.series_uid))
    return chosen, tuple(choices)


def study_source(
    name: str, chosen: Sequence[DicomSeries], choices: tuple[SeriesChoice, ...]
) -> ScanSource:
    parts = tuple(Part(series.files, series.sequence) for series in chosen)
    return ScanSource(name, parts, chosen_series=choices)


def _criteria(
    sequence: str, study: Sequence[DicomSeries], has_mask: Callable[[DicomSeries], bool]
) -> list[Criterion]:
    """The most important first."""
    injection = min((_order(one) for one in study if one.sequence == "t1ce"), default=float("inf"))
    criteria: list[Criterion] = [
        (lambda one: one.named_by is NamedBy.USER, "was not named by you"),
        (has_mask, "is not the one that the mask was drawn on"),
        (lambda one: _coverage(one).is_one_volume, "has slices missing or repeated"),
        (lambda one: round(_covered(one) / _WHOLE_BRAIN_MM * 4), "covers less of the head"),
        (lambda one: sequence != "t1" or _order(one) <= injection, "came after the contrast"),
        (lambda one: one.named_by, "is less plainly named"),
        (lambda one: not one.is_derived, "is a derived image"),
        (lambda one: -round(_coverage(one).coarsest_mm), "has thicker slices"),
        (lambda one: _coverage(one).is_axial, "is not axial"),
    ]
    # A series is repeated when the patient has moved, but a later T1 may follow the contrast.
    if sequence == "t1":
        return [*criteria, (lambda one: -_order(one), "is later, and may be with contrast")]
    return [*criteria, (_order, "was repeated later")]


def _coverage(series: DicomSeries) -> Coverage:
    return series.coverage or _UNKNOWN


def _covered(series: DicomSeries) -> float:
    return min(_coverage(series).narrowest_mm, _WHOLE_BRAIN_MM)


def _order(series: DicomSeries) -> int:
    number = series.number or "".join(re.findall(r"_run-(\d+)", series.files[0].name))
    return int(number) if re.fullmatch(r"[0-9]{1,12}", number) else 0


def _is_of_spine(series: DicomSeries) -> bool:
    words = f"{series.description} {series.body_part}".lower().replace("_", " ")
    return bool(_SPINE.search(words)) and not _HEAD.search(series.description.lower())


def _title(series: DicomSeries) -> str:
    if not series.study_uid and len(series.files) == 1:
        return series.files[0].name
    description = series.description and f"'{series.description[:64]}'"
    return " ".join(filter(None, ["Series", series.number, description]))
