"""The table of scored cases: a row for each case and region."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tumorboard.datasets.audited import AuditedCase
from tumorboard.inference.outcomes import Scored
from tumorboard.tasks.reporting import reporter_of

CASES_FILE = "cases.csv"
Row = dict[str, Any]


def case_rows(scored: Scored, further: Mapping[str, Row] | None = None) -> Iterator[Row]:
    """A case's class is repeated on each of its rows. `further` has more cells, by case."""
    cases: dict[str, tuple[AuditedCase, list[Row]]] = {}
    for card in scored.cards:
        reporter = reporter_of(card.task)
        for audited, count in zip(card.cases, card.counts(), strict=True):
            name = audited.case.name
            untold = card.task.not_assessable(scored.outcomes[name].missing_sequences)
            own = [
                {"region": row["region"], "not_assessable": untold[row["region"]]}
                if row.get("region") in untold
                else row
                for row in reporter.rows(count, audited)
            ]
            _, before = cases.get(name, (audited, [{}]))
            cases[name] = audited, [old | new for old in before for new in own]
    for name, (audited, rows) in cases.items():
        outcome = scored.outcomes[name]
        said = {
            "expected_dice": outcome.expected_dice,
            "needs_review": bool(outcome.review_reasons),
            "review_reason": " ".join(outcome.review_reasons),
            "missing_sequences": " ".join(outcome.missing_sequences),
        }
        for row in rows:
            cells = {"case": name, "patient": audited.case.patient} | row | said
            cells |= (further or {}).get(name, {})
            yield {key: None if _is_nan(cell) else cell for key, cell in cells.items()}


def columns_of(rows: Sequence[Row]) -> list[str]:
    """Those of the fullest row first, so that their order does not depend on the first case."""
    return list(
        dict.fromkeys(key for row in (max(rows, key=len, default={}), *rows) for key in row)
    )


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and math.isnan(cell)
