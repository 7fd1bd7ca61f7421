"""Completing a bundle around its exported members, with nothing in it that names a patient."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version as library_version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.bundles.manifest import (
    MANIFEST_FILE,
    SIGNATURES_FILE,
    DataSummary,
    Manifest,
    MemberRecord,
    MethodResult,
    Panel,
    knowledge_files,
)
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.ensemble.selection import ROUTED, Ensemble
from tumorboard.job import Job
from tumorboard.planning.course import Course
from tumorboard.tasks import Scores
from tumorboard.training.lesson import Outcome

_LIBRARIES = (
    "tumorboard ray torch timm segmentation-models-pytorch monai onnxruntime hnswlib pygad numpy"
)


@dataclass(frozen=True)
class Graduates:
    """One task's trained members, weighed and tested."""

    course: Course
    outcomes: Mapping[str, tuple[Outcome, float]]
    ensemble: Ensemble
    test_scores: Mapping[str, Scores]

    def panel(self) -> Panel:
        members = []
        for pupil in self.course.pupils:
            outcome, export_gap = self.outcomes[pupil.lesson.name]
            members.append(
                MemberRecord(
                    name=pupil.lesson.name,
                    pretrained_weights=pupil.built.weights,
                    licence=pupil.built.licence,
                    training=asdict(outcome),
                    export_gap=export_gap,
                )
            )
        knowledge = self.ensemble.knowledge
        return Panel.model_validate(
            {
                "task": self.course.task,
                "preprocessing": self.course.preprocessing,
                "members": members,
                "routing": self.ensemble.routing,
                "known_cases": len(knowledge.patients) if knowledge else 0,
            }
        )

    def results(self) -> tuple[MethodResult, ...]:
        """The served method comes last."""
        return tuple(
            MethodResult(
                method=method,
                weights=None if weights is None else tuple(weights),
                validation_loss=self.ensemble.losses.get(method),
                test=self.test_scores.get(method),
            )
            for method, weights in {**self.ensemble.rivals, ROUTED: None}.items()
        )


def job_as_run(job: Job, graduates: Sequence[Graduates], split_file: Path) -> Job:
    """The job with what the clock and the hardware decided written in, so that it repeats."""
    members = []
    for group in graduates:
        for pupil in group.course.pupils:
            outcome = group.outcomes[pupil.lesson.name][0]
            settled = {
                "steps": outcome.steps,
                "epochs": None,
                "precision": outcome.precision,
                "batch_size": pupil.lesson.batch_size,
                "learning_rate": pupil.lesson.learning_rate,
            }
            members.append(pupil.spec.model_copy(update=settled))
    preprocess = job.preprocess
    if len({group.course.preprocessing.window for group in graduates}) == 1:
        chosen = graduates[0].course.preprocessing
        preprocess = preprocess.model_copy(
            update={"size": chosen.window, "spacing": chosen.spacing}
        )
    return job.model_copy(
        update={
            "members": tuple(members),
            "time_limit": None,
            "preprocess": preprocess,
            "split": job.split.model_copy(update={"file": split_file}),
        }
    )


def pack_bundle(
    folder: Path,
    version: str,
    job: Job,
    audit: Audit,
    split: Split,
    graduates: Sequence[Graduates],
) -> Bundle:
    for group in graduates:
        if group.ensemble.knowledge:
            index_file, cases_file = (folder / n for n in knowledge_files(group.course.task.name))
            index_file.parent.mkdir(exist_ok=True)
            group.ensemble.knowledge.save(index_file, cases_file)
    seen = sorted({audited.signature for audited in split.train + split.validation})
    signatures = np.frombuffer(b"".join(seen), np.uint8).reshape(len(seen), -1)
    save_file({"signatures": signatures}, folder / SIGNATURES_FILE)
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    manifest = Manifest(
        version=version,
        panels=tuple(group.panel() for group in graduates),
        results={group.course.task.name: group.results() for group in graduates},
        data=DataSummary(
            fingerprint=audit.fingerprint,
            by_patient=audit.by_patient,
            cases={part: len(cases) for part, cases in parts.items()},
            groups={part: len({one.group for one in cases}) for part, cases in parts.items()},
        ),
        job=_without_paths(job),
        libraries={name: library_version(name) for name in _LIBRARIES.split()},
        checksums=checksums(folder),
    )
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return Bundle(folder)


def _without_paths(job: Job) -> dict[str, Any]:
    content = job.as_mapping()
    del content["data"], content["store"], content["split"]["file"]
    content["reading"].pop("patient_pattern", None)
    for member in content["members"]:
        if ":" in member["model"]:
            member["model"] = Path(member["model"]).name
    return content
