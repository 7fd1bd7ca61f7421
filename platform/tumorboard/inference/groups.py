"""Scores for each value of a column of the data's table, such as the site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.datasets.table import plain_heading
from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.inference.scoring import Scorecard
from tumorboard.scans import natural_key
from tumorboard.schema import Record
from tumorboard.tasks import Scores
from tumorboard.tasks.intervals import Interval, interval


class GroupScores(Record):
    column: str
    value: str
    """Empty for the cases that have none."""
    task: str
    cases: int
    patients: int
    scores: Scores
    interval: Interval
    """For the headline score."""


def cell_of(case: Case, column: str) -> str:
    """Besides the table's columns, there is what any layout may know."""
    cells = {"patient": case.patient, "label": case.label, "split": case.part}
    cells |= {plain_heading(heading): cell for heading, cell in case.columns.items()}
    return cells.get(plain_heading(column)) or ""


def require_columns(audit: Audit, columns: Sequence[str]) -> None:
    cases = [one.case for one in audit.cases]
    for column in (one for one in columns if not any(cell_of(case, one) for case in cases)):
        headings = dict.fromkeys(key for case in cases for key, v in case.columns.items() if v)
        fix = did_you_mean(column, headings) if headings else "Name its table with --clinical FILE."
        raise TumorboardError(f"No case has a value in the column '{column}'. {fix}")


def grouped(card: Scorecard, column: str) -> dict[str, Scorecard]:
    """By value. `Leeds` and `leeds` are one, spelled as it first is."""
    places, spellings = defaultdict(list), dict[str, str]()
    for place, one in enumerate(card.cases):
        cell = cell_of(one.case, column)
        places[spellings.setdefault(cell.casefold(), cell)].append(place)
    return {
        value: replace(card, cases=[card.cases[n] for n in own], rows=[card.rows[n] for n in own])
        for value, own in sorted(places.items(), key=lambda item: natural_key(item[0]))
    }


def group_scores(cards: Sequence[Scorecard], columns: Sequence[str]) -> Iterator[GroupScores]:
    for column in columns:
        for card in cards:
            for value, own in grouped(card, column).items():
                yield GroupScores(
                    column=column,
                    value=value,
                    task=card.task.name,
                    cases=len(own.cases),
                    patients=len(set(own.patients)),
                    scores=own.scores(),
                    interval=interval(own.shares()),
                )
