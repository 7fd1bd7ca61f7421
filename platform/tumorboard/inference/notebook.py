"""An answer as HTML, for Jupyter. Names come from users' data, so all text is escaped."""

import base64
from collections.abc import Iterable, Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from tumorboard.inference.preview import colour_of

if TYPE_CHECKING:
    from tumorboard.inference.prediction import Prediction

_SIZES = {"volume_ml": "{:.2f} mL", "area_mm2": "{:,.0f} mm²", "voxels": "{:,} voxels"}


def as_html(answer: "Prediction") -> str:
    parts = [f"<p><b>{escape(answer.input)}</b></p>"]
    if answer.needs_review:
        parts.append(f"<p><b>Needs review:</b> {escape(' '.join(answer.review_reasons))}</p>")
    parts += [*_figure(answer), _table(_rows(answer))]
    small_print = (*answer.repairs, *answer.notes, f"Model {answer.version}. For research only.")
    parts.append(f"<p><small>{escape(' '.join(small_print))}</small></p>")
    # The classes keep MathJax away from names that hold dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _figure(answer: "Prediction") -> Iterator[str]:
    if not (preview := answer.preview):
        return
    labels = {value: name for value, name in sorted((answer.mask_labels or {}).items()) if value}
    content = base64.b64encode(preview.png(list(labels))).decode()
    yield f'<img alt="The scan, with any lesion tinted" src="data:image/png;base64,{content}">'
    legend = (
        f'<span style="color: rgb{colour_of(place)}">■</span> {escape(name)}'
        for place, name in enumerate(labels.values())
    )
    yield f"<p>{' '.join(legend)} <small>{escape(preview.caption)}</small></p>"


def _rows(answer: "Prediction") -> Iterator[tuple[str, str]]:
    if answer.label is not None:
        yield "Class", answer.label
    for name, chance in sorted((answer.probabilities or {}).items(), key=lambda pair: -pair[1]):
        yield f"Probability of {name}", f"{chance:.3f}"
    for region, measures in answer.lesions.items():
        yield region, _size(measures)
    for region, reason in answer.not_assessable.items():
        yield region, f"not assessable. {reason}"
    if answer.missing_sequences:
        yield "Missing sequences", ", ".join(answer.missing_sequences)
    if answer.expected_dice is not None:
        yield "Expected Dice", f"{answer.expected_dice:.2f}"
    yield "Uncertainty", f"{answer.uncertainty:.2f}"


def _size(measures: dict[str, Any]) -> str:
    if not (count := measures["count"]):
        return "none found"
    unit = next(unit for unit in _SIZES if measures[unit] is not None)
    return f"{_SIZES[unit].format(measures[unit])} in {count} lesion{'s' * (count > 1)}"


def _table(rows: Iterable[tuple[str, str]]) -> str:
    cells = (f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in rows)
    return f"<table>{''.join(cells)}</table>"
