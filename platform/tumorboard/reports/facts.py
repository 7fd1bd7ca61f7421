"""Sentences about a bundle that the terminal and the HTML report both show."""

from collections.abc import Iterator

from tumorboard.bundles.manifest import Manifest, Panel


def panel_facts(panel: Panel) -> Iterator[str]:
    folds = max(len(member.training) for member in panel.members)
    if panel.validation_score is not None:
        where = f"Cross-validated over {folds} folds" if folds > 1 else "On validation patients"
        yield (
            f"{where}, the served weights score {panel.validation_score:.4f}. The weights were "
            "fitted there, so this may flatter them."
        )
    if not panel.calibration:
        yield "There were too few validation patients to calibrate the probabilities."
    if cascade := panel.cascade:
        first = " and ".join(cascade.first_wave)
        if cascade.most_need is None:
            yield f"{first} sees the whole scan, and the other members only what it suspects."
        else:
            yield f"{first} answered {cascade.share_answered:.0%} of validation cases alone."
    yield from panel.task.notes()


def setbacks(manifest: Manifest) -> Iterator[str]:
    for member in (member for panel in manifest.panels for member in panel.members):
        for fold in member.training:
            if fold["setbacks"]:
                yield (
                    f"Retried: '{member.name}' ({', '.join(fold['setbacks'])}). It finished with "
                    f"batch_size {fold['batch_size']} and learning_rate {fold['learning_rate']:g}."
                )
            if fold["resumed_at"]:
                yield f"Resumed: '{member.name}' went on from step {fold['resumed_at']}."
    for name, cause in manifest.left_out.items():
        yield f"Left out: '{name}' {cause}"
