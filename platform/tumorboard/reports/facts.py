"""Sentences about a bundle that the terminal and the HTML report both show."""

from collections.abc import Iterator, Sequence

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Manifest, Panel
from tumorboard.datasets.audited import Audit, AuditedCase
from tumorboard.datasets.splits import Split
from tumorboard.inference.evaluation import comparable_validation_score
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.differences import differences
from tumorboard.tasks.intervals import Baseline, baseline_of

_LARGE_GAP = 0.1
LEAST_GAIN_DRAWN = 0.005


def _folds(panel: Panel) -> int:
    return max(len(member.training) for member in panel.members)


def search_gain(panel: Panel) -> float:
    """The share of its first generation's least loss that the search took off."""
    first, last = (min(island[at] for island in panel.search_progress) for at in (0, -1))
    return (first - last) / abs(first) if first else 0.0


def panel_facts(panel: Panel) -> Iterator[str]:
    folds = _folds(panel)
    if panel.validation_score is not None:
        where = f"Cross-validated over {folds} folds" if folds > 1 else "On the validation part"
        yield (
            f"{where}, the served weights score {panel.validation_score:.4f}. The weights were "
            "fitted there, so this may flatter them."
        )
    if panel.search_progress and search_gain(panel) < LEAST_GAIN_DRAWN:
        yield (
            f"The genetic search lowered its first validation loss by under "
            f"{LEAST_GAIN_DRAWN:.1%}, so its progress is not drawn."
        )
    if not panel.calibration:
        yield "The validation part was too small to calibrate the probabilities."
    if cascade := panel.cascade:
        first = " and ".join(cascade.first_wave)
        if cascade.most_need is None:
            yield f"{first} sees the whole scan, and the other members only what it suspects."
        else:
            yield f"{first} answered {cascade.share_answered:.0%} of validation cases alone."
    yield from panel.task.notes()


def contributions_shown(panel: Panel) -> list[float]:
    """Against the average member. Empty where there is none to compare with."""
    values = [one.contribution for one in panel.members if one.contribution is not None]
    # Format 1 stores them against guessing, which adds the same amount to each.
    return [value - sum(values) / len(values) for value in values] if len(values) > 1 else []


def incidents(manifest: Manifest) -> Iterator[str]:
    for member in (member for panel in manifest.panels for member in panel.members):
        for fold in member.training:
            if fold["retries"]:
                yield (
                    f"Retried: '{member.name}' ({', '.join(fold['retries'])}). It finished with "
                    f"batch_size {fold['batch_size']} and learning_rate {fold['learning_rate']:g}."
                )
            if fold["resumed_at"]:
                yield f"Resumed: '{member.name}' went on from step {fold['resumed_at']}."
    for name, cause in manifest.left_out.items():
        yield f"Left out: '{name}' {cause}"


def score_warnings(
    score: float | None, baseline: Baseline | None, validation_score: float | None
) -> Iterator[str]:
    """Reasons to doubt a headline score on unseen cases."""
    if baseline and baseline.score == 1:
        yield (
            "These cases are all alike in their truth, so they cannot show that the model is "
            f"better than {baseline.name}."
        )
    elif baseline and (baseline.lead.low is None or baseline.lead.low <= 0):
        verdict = "no better" if baseline.lead.value <= 0 else "not shown to be better"
        yield (
            f"The model is {verdict} than {baseline.name}: it scores {score:.4f}, and that "
            f"scores {baseline.score:.4f}."
        )
    if _is_far_below(score, validation_score):
        yield (
            f"The validation score, {validation_score:.4f}, is far above the {score:.4f} on "
            "these unseen cases. Expect the lower score on scans like them."
        )


def card_warnings(panel: Panel, card: Scorecard) -> Iterator[str]:
    baseline = baseline_of(card.task, card.counts(), card.patients)
    validation_score = comparable_validation_score(panel, card)
    return score_warnings(card.scores()[card.task.headline], baseline, validation_score)


def result_warnings(
    bundle: Bundle, audit: Audit, split: Split, cards: Sequence[Scorecard]
) -> dict[str, tuple[str, ...]]:
    """`Manifest.warnings`, from the test part's cards. To explain a gap, it reads a few scans."""
    panels = {str(panel.task.name): panel for panel in bundle.manifest.panels}
    warnings = {}
    for card in (card for card in cards if card.cases):
        task, panel = card.task, panels[card.task.name]
        lines = list(card_warnings(panel, card))
        if _is_far_below(card.scores()[task.headline], panel.validation_score):
            held_out = split.validation + split.train * (_folds(panel) > 1)
            validation = [one for one in held_out if task.has_truth(one.case)]
            found = "; ".join(differences(bundle, task.name, validation, card.cases))
            lines.append(
                f"What differs, validation against test: {found}."
                if found
                else "The two parts are alike in their labels, sizes and intensity."
            )
            lines.append(" ".join(_split_facts(audit, split, validation, card.cases)))
        if lines:
            warnings[task.name] = tuple(lines)
    return warnings


def _is_far_below(score: float | None, validation_score: float | None) -> bool:
    return score is not None and (validation_score or 0) - score > _LARGE_GAP


def _split_facts(
    audit: Audit, split: Split, validation: Sequence[AuditedCase], test: Sequence[AuditedCase]
) -> Iterator[str]:
    yield f"There are {len(validation)} validation and {len(test)} test cases."
    if all(one.case.part == "test" for one in test):
        drawn = any(one.case.part != "validation" for one in validation)
        yield (
            "The test part came with the data, and may be from another source"
            + ("; validation was drawn from the training part." if drawn else ".")
        )
    if split.leaked:
        yield (
            f"{len(split.leaked)} more test cases were seen in training and are left out, so "
            "the rest may be the harder ones."
        )
    if not audit.by_patient:
        yield "Without ids, validation cases may show the same heads as training cases."
