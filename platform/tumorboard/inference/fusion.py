"""The last stage: from the members' opinions to one answer, and whether to trust it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Panel
from tumorboard.ensemble.calibration import Calibration
from tumorboard.ensemble.fusion import fuse
from tumorboard.errors import ScanError
from tumorboard.inference.cascade import pasted
from tumorboard.inference.grad_cam import Explainer
from tumorboard.inference.members import Members, Opinion
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.preprocess import Origin
from tumorboard.inference.router import Referral

UNFAMILIAR = "It is unlike the scans that the model was trained on."
DISAGREEMENT = "The members disagree."
_LEAST_WEIGHT_TO_DISSENT = 0.1
_HEDGE_RANGE = (0.6, 0.98)


@dataclass(frozen=True)
class Consultation:
    """Everything that was heard about one scan."""

    origin: Origin
    opinions: dict[str, Opinion]
    referrals: dict[str, Referral]
    images: dict[str, np.ndarray] | None = None
    """Kept if the answer is to be explained."""


class Fusion:
    def __init__(self, bundle: Bundle) -> None:
        self._manifest = bundle.manifest
        self._heads = Members(bundle, threads=1)
        self._explainer = Explainer(bundle)

    def heard(
        self, panel: Panel, origin: Origin, opinions: Mapping[str, Opinion], names: Sequence[str]
    ) -> list[np.ndarray]:
        """These members' probabilities. Heads are run here."""
        measured = origin.measured[panel.task.name]
        return [
            opinions[name].probabilities
            if name in opinions
            else self._heads[name].conclude(opinions, measured)
            for name in names
        ]

    def probabilities(self, panel: Panel, consultation: Consultation) -> np.ndarray:
        """One task's served probabilities, on the scan's own grid."""
        fused = self._fuse(panel, consultation)[0]
        return self.on_scan(panel, consultation, fused)

    def on_scan(self, panel: Panel, consultation: Consultation, fused: np.ndarray) -> np.ndarray:
        task = panel.task
        fused = task.as_served(fused, _calibrator(panel))
        if (strangeness := consultation.referrals[task.name].strangeness) > 1:
            fused = task.hedged(fused, float(np.interp(strangeness, (1, 1.5), _HEDGE_RANGE)))
        return task.to_scan(fused, consultation.origin.placements[task.name])

    def __call__(self, consultation: Consultation) -> Prediction:
        origin, referrals = consultation.origin, consultation.referrals.values()
        findings: dict[str, Any] = {}
        doubts, disagreeing = [], False
        for panel in self._manifest.panels:
            fused, voices = self._fuse(panel, consultation)
            probabilities = self.on_scan(panel, consultation, fused)
            findings |= (found := panel.task.findings(probabilities, origin.grid))
            doubts.append(panel.task.doubt(_calibrator(panel)(fused)))
            disagreeing |= any(
                panel.task.difference(voice, other) > panel.task.most_disagreement
                for place, voice in enumerate(voices)
                for other in voices[:place]
            )
            if "region_probabilities" in found:
                findings["calibrate_regions"] = _calibrator(panel)
            if consultation.images and panel.task.heat_map == "grad_cam":
                findings["grad_cam"] = self._explainer.on_scan(
                    panel,
                    consultation.referrals[panel.task.name].weights,
                    consultation.images[panel.task.name],
                    origin.placements[panel.task.name],
                    int(probabilities.argmax()),
                )
        unfamiliar = any(referral.strangeness > 1 for referral in referrals)
        answer = Prediction(
            input=origin.name,
            version=self._manifest.version,
            members={name: w for referral in referrals for name, w in referral.weights.items()},
            uncertainty=1.0 if unfamiliar else max(doubts),
            review_reasons=(UNFAMILIAR,) * unfamiliar
            + (DISAGREEMENT,) * disagreeing
            + origin.sequence_faults,
            unfamiliar=unfamiliar,
            notes=tuple(note for panel in self._manifest.panels for note in panel.task.notes()),
            nearest=next(iter(referrals)).nearest,
            grid=origin.grid,
            repairs=origin.repairs,
            **findings,
        )
        clashes = [why for one in self._manifest.panels for why in one.task.contradictions(answer)]
        return replace(answer, review_reasons=(*answer.review_reasons, *clashes))

    def _fuse(
        self, panel: Panel, consultation: Consultation
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The fused probabilities, and those of each member with a real say."""
        referral = consultation.referrals[panel.task.name]
        names = [name for name, weight in referral.weights.items() if weight]
        weights = np.array([referral.weights[name] for name in names])
        heard = self.heard(panel, consultation.origin, consultation.opinions, names)
        if focus := referral.focus:
            early = np.array([name not in referral.further for name in names]) * weights
            first = fuse(heard, early / early.sum())
            heard = [
                one if share else pasted(one, focus, first)
                for one, share in zip(heard, early, strict=True)
            ]
        fused = fuse(heard, weights)
        if not np.isfinite(fused).all():
            raise ScanError(
                f"{consultation.origin.name}: the models gave no valid answer for it. Check that "
                "it is the kind of scan that they were trained on."
            )
        least = min(_LEAST_WEIGHT_TO_DISSENT, weights.max() / 2)
        return fused, [one for one, weight in zip(heard, weights, strict=True) if weight >= least]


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
