"""The last stage: from the members' outputs to one answer, and whether to trust it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Panel
from tumorboard.ensemble.calibration import Calibration
from tumorboard.ensemble.cascade import pasted
from tumorboard.ensemble.fusion import fuse, with_a_say
from tumorboard.errors import ScanError
from tumorboard.inference.grad_cam import Explainer
from tumorboard.inference.members import MemberOutput, Members
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.preprocess import Origin
from tumorboard.inference.router import RoutingDecision

UNFAMILIAR = "It is unlike the scans that the model was trained on."
DISAGREEMENT = "The members disagree."
FEW_SEQUENCES = "More than one of the sequences that the model takes is missing."
_HEDGE_RANGE = (0.6, 0.98)


@dataclass(frozen=True)
class FusionInput:
    """All that the members and the router gave for one scan."""

    origin: Origin
    member_outputs: dict[str, MemberOutput]
    decisions: dict[str, RoutingDecision]
    images: dict[str, np.ndarray] | None = None
    """Kept if the answer is to be explained."""


class Fusion:
    def __init__(self, bundle: Bundle) -> None:
        self._manifest = bundle.manifest
        self._heads = Members(bundle, threads=1)
        self._explainer = Explainer(bundle)

    def by_member(
        self,
        panel: Panel,
        origin: Origin,
        member_outputs: Mapping[str, MemberOutput],
        names: Sequence[str],
    ) -> list[np.ndarray]:
        """These members' probabilities. Heads are run here."""
        measured = origin.measured[panel.task.name]
        return [
            member_outputs[name].probabilities
            if name in member_outputs
            else self._heads[name].from_features(member_outputs, measured)
            for name in names
        ]

    def probabilities(self, panel: Panel, fusion_input: FusionInput) -> np.ndarray:
        """One task's served probabilities, on the scan's own grid."""
        fused = self._fuse(panel, fusion_input)[0]
        return self.on_scan(panel, fusion_input, fused)

    def on_scan(self, panel: Panel, fusion_input: FusionInput, fused: np.ndarray) -> np.ndarray:
        served = _as_served(panel, fusion_input.decisions[panel.task.name], fused)
        return panel.task.to_scan(served, fusion_input.origin.placements[panel.task.name])

    def __call__(self, fusion_input: FusionInput) -> Prediction:
        origin, decisions = fusion_input.origin, fusion_input.decisions.values()
        missing = next(iter(decisions)).missing_sequences
        findings: dict[str, Any] = {"missing_sequences": missing}
        uncertainties, reasons = [], list[str]()
        for panel in self._manifest.panels:
            task, decision = panel.task, fusion_input.decisions[panel.task.name]
            fused, voters = self._fuse(panel, fusion_input)
            served = _as_served(panel, decision, fused)
            probabilities = task.to_scan(served, origin.placements[task.name])
            findings |= task.qualified(found := task.findings(probabilities, origin.grid), missing)
            fused, *voters = (task.assessable(one, missing) for one in (fused, *voters))
            uncertainties.append(task.uncertainty(_calibrator(panel)(fused)))
            differences = (task.difference(*pair) for pair in combinations(voters, 2))
            reasons += [DISAGREEMENT] * any(one > task.most_disagreement for one in differences)
            if panel.quality and decision.nearby:
                signs = task.quality_signs(task.cleaned(fused), voters)
                expected = task.expected_quality(signs, panel.quality.parameters, *decision.nearby)
                findings |= task.with_quality(expected)
                reasons += [task.likely_wrong] * (expected < panel.quality.review_below)
                if "mask" in found and not found["mask"].any():
                    uncertainties.append(1 - expected)
            if "region_probabilities" in found:
                findings["calibrate_regions"] = _calibrator(panel)
            if fusion_input.images and panel.task.heat_map == "grad_cam":
                findings["grad_cam"] = self._explainer.on_scan(
                    panel,
                    fusion_input.decisions[panel.task.name].weights,
                    fusion_input.images[panel.task.name],
                    origin.placements[panel.task.name],
                    int(probabilities.argmax()),
                )
        unfamiliar = any(decision.ood_score > 1 for decision in decisions)
        answer = Prediction(
            input=origin.name,
            version=self._manifest.version,
            members={name: w for decision in decisions for name, w in decision.weights.items()},
            uncertainty=1.0 if unfamiliar else max(uncertainties),
            review_reasons=(UNFAMILIAR,) * unfamiliar
            + tuple(dict.fromkeys(reasons))
            + (FEW_SEQUENCES,) * (len(missing) > 1)
            + origin.sequence_faults
            + origin.doubts,
            unfamiliar=unfamiliar,
            notes=tuple(note for panel in self._manifest.panels for note in panel.task.notes()),
            nearest=next(iter(decisions)).nearest,
            grid=origin.grid,
            repairs=origin.repairs,
            reference=origin.reference,
            chosen_series=origin.chosen_series,
            **findings,
        )
        clashes = [why for one in self._manifest.panels for why in one.task.contradictions(answer)]
        return replace(answer, review_reasons=(*answer.review_reasons, *clashes))

    def _fuse(self, panel: Panel, fusion_input: FusionInput) -> tuple[np.ndarray, list[np.ndarray]]:
        """The fused probabilities, and those of each member with a real say."""
        decision = fusion_input.decisions[panel.task.name]
        names = [name for name, weight in decision.weights.items() if weight]
        weights = np.array([decision.weights[name] for name in names])
        by_member = self.by_member(panel, fusion_input.origin, fusion_input.member_outputs, names)
        if focus := decision.focus:
            early = np.array([name not in decision.further for name in names]) * weights
            first = fuse(by_member, early / early.sum())
            by_member = [
                one if share else pasted(one, focus, first)
                for one, share in zip(by_member, early, strict=True)
            ]
        shares = np.array([decision.weights.get(member.name, 0) for member in panel.members])
        fused = fuse(by_member, panel.routing.by_output(shares)[shares > 0])
        if not np.isfinite(fused).all():
            raise ScanError(
                f"{fusion_input.origin.name}: the models gave no valid answer for it. Check that "
                "it is the kind of scan that they were trained on."
            )
        return fused, with_a_say(by_member, weights)


def _as_served(panel: Panel, decision: RoutingDecision, fused: np.ndarray) -> np.ndarray:
    task, ood_score = panel.task, decision.ood_score
    served = task.as_served(task.assessable(fused, decision.missing_sequences), _calibrator(panel))
    if ood_score <= 1:
        return served
    return task.hedged(served, float(np.interp(ood_score, (1, 1.5), _HEDGE_RANGE)))


def _calibrator(panel: Panel) -> partial[np.ndarray]:
    calibration = panel.calibration or Calibration()
    return partial(panel.task.calibrated, slope=calibration.slope, offset=calibration.offset)


def pool(panels: Sequence[Panel], name: str, scans: Sequence[Prediction]) -> Prediction:
    """One answer for the slices of a patient or study."""
    findings: dict[str, Any] = {}
    for panel in panels:
        findings |= panel.task.pool(scans)
    members = {
        member: sum(scan.members.get(member, 0) for scan in scans) / len(scans)
        for member in dict.fromkeys(name for scan in scans for name in scan.members)
    }
    return Prediction(
        input=name,
        version=scans[0].version,
        members=members,
        uncertainty=sum(scan.uncertainty for scan in scans) / len(scans),
        review_reasons=tuple(dict.fromkeys(why for scan in scans for why in scan.review_reasons)),
        unfamiliar=any(scan.unfamiliar for scan in scans),
        notes=scans[0].notes,
        **findings,
    )
