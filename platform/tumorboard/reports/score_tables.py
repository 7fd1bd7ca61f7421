"""The report's tables of scores: the summary, and by group, missing sequence and method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tumorboard.bundles.manifest import MethodResult, Panel
from tumorboard.inference.groups import grouped
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.scores_text import number
from tumorboard.tasks.exhibits import ExhibitRow, ExhibitTable
from tumorboard.tasks.intervals import Interval, headline, interval
from tumorboard.tasks.oracle import oracle_shares
from tumorboard.tasks.reporting import reporter_of
from tumorboard.tasks.reporting.reporter import Measure

_PLAIN_MEAN = "plain mean"


class SummaryRow(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def summary_rows(card: Scorecard, unit: str) -> list[SummaryRow]:
    rows = []
    for measure in _measures(card, unit):
        if measure.shares[1].any():
            score = interval(measure.shares)
            rows.append(
                SummaryRow(measure.name, _short(score.value), _span(score), measure.meaning)
            )
    return rows


def group_table(card: Scorecard, column: str, unit: str) -> ExhibitTable:
    rows = []
    for value, own in grouped(card, column).items():
        cells = [_with_span(one.shares) for one in _main(_measures(own, unit))]
        sizes = len(own.cases), len(set(own.patients))
        rows.append(ExhibitRow(value or "(no value)", [*sizes, *cells]))
    names = [one.name for one in _main(_measures(card, unit))]
    note = "95% intervals are in brackets. Where two overlap much, the gap may be chance."
    return ExhibitTable(
        f"By {column}", [column, "Scans", f"{unit.capitalize()}s", *names], rows, note
    )


def absence_table(card: Scorecard, unit: str) -> ExhibitTable:
    """`card` is one of `Scored.absences`."""

    def shown(method: str) -> list[Measure]:
        main = _main(_measures(card, unit, method))
        # A mean over regions would be over fewer of them where one is not assessable.
        return [one for one in main if one.output] or main

    *absent, none = card.methods
    before = shown(none)
    rows = [ExhibitRow("nothing", [_value(one.shares) for one in before])]
    for sequence in absent:
        untold, cells = card.task.not_assessable([sequence]), []
        for old, new in zip(before, shown(sequence), strict=True):
            cell = "not assessable" if new.output in untold else _value(new.shares)
            if old.shares[1].any() and new.shares[1].any():
                cell += f" ({_short(float(headline(new.shares) - headline(old.shares)), '+')})"
            cells.append(cell)
        rows.append(ExhibitRow(sequence, cells))
    note = (
        f"{len(card.cases)} of the scans that have every sequence were answered again without each "
        "in turn. The change on those same scans is in brackets."
    )
    columns = ["Left out", *(one.name for one in before)]
    return ExhibitTable("Without one sequence", columns, rows, note)


def gains_over_plain_mean(
    results: Sequence[MethodResult], card: Scorecard, unit: str
) -> Iterator[str]:
    """What all that was fitted after training gained, where there are members to average."""
    rival = next((one for one in results[:-1] if one.method == _PLAIN_MEAN), None)
    if not rival or len(rival.routing.weights) < 2:
        return
    pairs = zip(_measures(card, unit), _measures(card, unit, _PLAIN_MEAN), strict=False)
    gains = [
        f"{served.name} {_lead(interval(served.shares, plain.shares))}"
        for place, (served, plain) in enumerate(pairs)
        if (place == 0 or served.compared) and plain.shares[1].any()
    ]
    decoding = " with the default thresholds and clean-up" if rival.task else ""
    yield f"The gain over a plain mean of the members{decoding}: {'; '.join(gains)}."


def distinct_methods(
    panel: Panel, results: Sequence[MethodResult], scores: Mapping[str, object]
) -> dict[str, list[str]]:
    """The methods to show, each with those that have the same weights and score as printed.

    Of equals, the served one is shown, or else the first.
    """
    members = {member.name for member in panel.members}
    kept: dict[tuple[str, str], str] = {}
    repeats: dict[str, list[str]] = {}
    for result in (results[-1], *results[:-1]):
        looks = _weights(result) * (len(members) > 1), number(scores[result.method])
        if len(members) > 1 and (result.weights is None or result.method in members):
            repeats[result.method] = []
            kept.setdefault(looks, result.method)
        elif (first := kept.setdefault(looks, result.method)) == result.method:
            repeats[first] = []
        else:
            repeats[first].append(result.method)
    return {one.method: repeats[one.method] for one in results if one.method in repeats}


def repeats_sentence(methods: Mapping[str, Sequence[str]]) -> str:
    same = [f"{', '.join(map(repr, own))} (as {name!r})" for name, own in methods.items() if own]
    return (
        f"Left out, with the same weights and score as another: {'; '.join(same)}." if same else ""
    )


def method_table(
    panel: Panel, results: Sequence[MethodResult], card: Scorecard, unit: str
) -> ExhibitTable | None:
    """None where there is nothing to compare."""
    shares = {one.method: card.shares(one.method) for one in results}
    scores = {name: float(headline(own)) for name, own in shares.items()}
    methods, served = distinct_methods(panel, results, scores), shares[results[-1].method]
    if len(methods) < 2:
        return None

    def scored(own: np.ndarray) -> list[str]:
        score, lead = interval(own), interval(own, served)
        ahead = _lead(lead) if own is not served else ""
        return [f"{score.value:.4f}{_bracketed(score)}", ahead]

    rows = [
        ExhibitRow(
            one.method + " (served)" * (one is results[-1]),
            [*scored(shares[one.method]), _weights(one), one.validation_loss],
            emphasised=one is results[-1],
        )
        for one in results
        if one.method in methods
    ]
    name = _measures(card, unit)[0].name
    note = (
        f"95% intervals are in brackets, and leads are paired by {unit}. A lead whose interval "
        "holds zero may be chance. "
    )
    if panel.cascade:
        note += "The served method skips members where it can; the others run them all. "
    if any(one.routing.emphasis for one in results):
        note += "Where weights differ by region, their mean is shown. "
    if len(panel.members) > 1:
        oracle = oracle_shares([shares[member.name] for member in panel.members])
        rows.append(ExhibitRow("oracle", [*scored(oracle), f"by {unit}", None]))
        note += (
            f"The oracle picks each {unit}'s best member with the truth in hand, so it cannot be "
            "served. No member can beat it, but a blend of them can. "
        )
    columns = ["Method", name, "Lead over served", "Weights", "Validation loss"]
    return ExhibitTable("Members and ensembles", columns, rows, note + repeats_sentence(methods))


def _measures(card: Scorecard, unit: str, method: str | None = None) -> list[Measure]:
    return list(reporter_of(card.task).measures(card.counts(method), card.patients, unit))


def _main(measures: Sequence[Measure]) -> list[Measure]:
    """The headline score, and each region's part of it."""
    return [measures[0], *(one for one in measures[1:] if one.output)]


def _weights(result: MethodResult) -> str:
    return " ".join(f"{weight:.2f}" for weight in result.weights or ()) or "by scan"


def _short(value: float, sign: str = "") -> str:
    return f"{value:{sign}z.{3 if abs(value) < 10 else 1}f}"


def _value(shares: np.ndarray) -> str:
    return _short(float(headline(shares))) if shares[1].any() else "-"


def _lead(lead: Interval) -> str:
    return f"{lead.value:+z.4f}{_bracketed(lead, '{:+z.4f}'.format)}"


def _span(score: Interval, shown: Callable[[float], str] = _short) -> str:
    if score.low is None or score.high is None or np.isclose(score.low, score.high):
        return ""
    return f"{shown(score.low)} to {shown(score.high)}"


def _bracketed(score: Interval, shown: Callable[[float], str] = _short) -> str:
    return f" ({span})" if (span := _span(score, shown)) else ""


def _with_span(shares: np.ndarray) -> str:
    return _value(shares) + _bracketed(interval(shares))
