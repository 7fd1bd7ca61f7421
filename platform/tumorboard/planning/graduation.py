"""From one task's trained members and searched weights to its part of the bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tumorboard.bundles.manifest import (
    MemberRecord,
    MethodResult,
    Panel,
    familiarity_file,
    knowledge_files,
    member_folder,
    pictures_file,
)
from tumorboard.ensemble.calibration import calibrate
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.methods import Method, Weighing
from tumorboard.ensemble.router import route
from tumorboard.ensemble.shapley import contributions
from tumorboard.ensemble.shrinkage import FEWEST_PATIENTS
from tumorboard.inference.variants import REFERENCE
from tumorboard.planning.cascading import CascadeSearch
from tumorboard.planning.compiling import choose_variants
from tumorboard.planning.course import Course
from tumorboard.planning.export import Witnesses
from tumorboard.planning.validation import Hearings, choose_decoding
from tumorboard.preprocess.pictures import as_grey_bytes
from tumorboard.preprocess.resample import resize

_PICTURE_SIDE = 96


@dataclass(frozen=True)
class Graduation:
    course: Course
    """With its pupils trained, and its heads among them."""
    witnesses: Witnesses
    weighing: Weighing
    hearings: Hearings | None

    def panel(
        self,
        methods: Mapping[str, Method],
        search_progress: Sequence[Sequence[float]],
        folder: Path,
        time_limit: float | None,
    ) -> Panel:
        course, routing = self.course, [*methods.values()][-1].routing
        evidence, knowledge = self.weighing.evidence, self.weighing.knowledge
        shapley = contributions(evidence).tolist() if evidence else [None] * len(course.pupils)
        members = [
            MemberRecord(
                name=pupil.name,
                inputs=pupil.spec.inputs,
                sweep=pupil.sweep,
                pretrained_weights=pupil.built.weights,
                licence=pupil.built.licence,
                training=tuple(map(asdict, pupil.outcomes)),
                export_gap=pupil.gap,
                operations=pupil.built.operations * len(pupil.lessons) * (1 + pupil.spec.mirror),
                contribution=contribution,
            )
            for pupil, contribution in zip(course.pupils, shapley, strict=True)
        ]
        panel = Panel.model_validate(
            {
                "task": course.task,
                "preprocessing": course.preprocessing,
                "members": members,
                "routing": routing,
                "known_cases": len(knowledge.patients) if knowledge else 0,
                "search_progress": search_progress,
            }
        )
        if evidence and knowledge and self.hearings:
            cases = zip(evidence.descriptors, evidence.patients, strict=True)
            weights = [route(routing, knowledge, *case) for case in cases]
            task, score = choose_decoding(course.task, self.hearings, weights)
            fitted: dict[str, object] = {"task": task, "validation_score": score}
            if evidence.patient_count >= FEWEST_PATIENTS:
                fitted["calibration"] = calibrate(evidence, np.array(weights), task.calibrated)
            weighted = [one for one, weight in zip(members, routing.weights, strict=True) if weight]
            if not (routing.selects or any(member.inputs for member in weighted)):
                fitted["cascade"] = CascadeSearch(
                    task,
                    course.preprocessing.window,
                    [member.name for member in members],
                    np.array([member.operations + 1 for member in members]),
                    weights,
                    evidence,
                    knowledge,
                    self.hearings,
                ).best()
            panel = panel.model_copy(update=fitted)
        variants = self._variants(panel, folder, time_limit)
        members = [one.model_copy(update={"variants": variants[one.name]}) for one in members]
        return panel.model_copy(update={"members": tuple(members)})

    def save_knowledge(self, folder: Path, with_pictures: bool) -> None:
        course, task = self.course, self.course.task.name
        (folder / familiarity_file(task)).parent.mkdir(parents=True, exist_ok=True)
        if familiarity := Familiarity.fit(course.cache.stack("descriptor"), course.patients):
            familiarity.save(folder / familiarity_file(task))
        if knowledge := self.weighing.knowledge:
            knowledge.save(*(folder / name for name in knowledge_files(task)))
            if with_pictures:
                pictures = [_picture(course.cache.get(case, "image")) for case in course.held_out]
                save_file({"pictures": np.stack(pictures)}, folder / pictures_file(task))

    def _variants(
        self, panel: Panel, folder: Path, time_limit: float | None
    ) -> dict[str, tuple[str, ...]]:
        """A head was fitted to exact features, so a served head's backbones stay as they are."""
        weighted = zip(panel.members, panel.routing.weights, strict=True)
        backbones = {name for member, weight in weighted if weight for name in member.inputs}
        variants: dict[str, tuple[str, ...]] = {}
        for pupil in self.course.pupils:
            variants[pupil.name] = (REFERENCE,)
            if pupil.name in panel.networks and pupil.name not in backbones:
                weights = sum(one.numel() for one in pupil.built.network.parameters())
                variants[pupil.name] = choose_variants(
                    folder / member_folder(pupil.name),
                    pupil.lessons[0],
                    self.witnesses[0][pupil.name],
                    weights,
                    time_limit,
                )
        return variants


def results_of(methods: Mapping[str, Method]) -> tuple[MethodResult, ...]:
    return tuple(
        MethodResult(method=name, routing=method.routing, validation_loss=method.loss)
        for name, method in methods.items()
    )


def _picture(image: np.ndarray) -> np.ndarray:
    flat = image if image.ndim == 3 else np.rot90(image[..., image.shape[-1] // 2], axes=(1, 2))
    return as_grey_bytes(resize(flat, (_PICTURE_SIDE,) * 2))
