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
from tumorboard.ensemble.methods import Method
from tumorboard.job import Job
from tumorboard.planning.course import Course, Pupil
from tumorboard.tasks import Scores

_LIBRARIES = (
    "tumorboard ray torch timm segmentation-models-pytorch monai onnxruntime hnswlib pygad numpy"
)


@dataclass(frozen=True)
class Graduates:
    """One task's trained members, weighed and tested."""

    course: Course
    pupils: Sequence[Pupil]
    methods: Mapping[str, Method]
    test_scores: Mapping[str, Scores]

    @property
    def served(self) -> Method:
        return [*self.methods.values()][-1]

    def panel(self) -> Panel:
        members = [
            MemberRecord(
                name=pupil.lesson.name,
                inputs=pupil.spec.inputs,
                sweep=pupil.sweep,
                pretrained_weights=pupil.built.weights,
                licence=pupil.built.licence,
                training=asdict(pupil.outcome) if pupil.outcome else {},
                export_gap=pupil.gap,
            )
            for pupil in self.pupils
        ]
        knowledge = self.served.knowledge
        return Panel.model_validate(
            {
                "task": self.course.task,
                "preprocessing": self.course.preprocessing,
                "members": members,
                "routing": self.served.routing,
                "known_cases": len(knowledge.patients) if knowledge else 0,
            }
        )

    def results(self) -> tuple[MethodResult, ...]:
        """The served method comes last."""
        return tuple(
            MethodResult(
                method=name,
                weights=None if method.routing.varies else method.routing.weights,
                validation_loss=method.loss,
                test=self.test_scores.get(name),
            )
            for name, method in self.methods.items()
        )


def job_as_run(job: Job, graduates: Sequence[Graduates], split_file: Path) -> Job:
    """The job with what the clock and the hardware decided written in, so that it repeats."""
    members = []
    for group in graduates:
        for pupil in group.pupils:
            outcome = pupil.outcome
            assert outcome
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
        if group.served.knowledge:
            index_file, cases_file = (folder / n for n in knowledge_files(group.course.task.name))
            index_file.parent.mkdir(parents=True, exist_ok=True)
            group.served.knowledge.save(index_file, cases_file)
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
