"""Completing a bundle around its exported members, with nothing in it that names a patient."""

from collections.abc import Sequence
from importlib.metadata import version as library_version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from tumorboard.bundles.manifest import SIGNATURES_FILE, DataSummary
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.job import Job
from tumorboard.planning.course import Course
from tumorboard.planning.fine_tuning import Earlier

_LIBRARIES = (
    "tumorboard ray torch timm segmentation-models-pytorch monai onnxruntime openvino hnswlib "
    "pygad numpy"
)


def settled_job(job: Job, courses: Sequence[Course], split_file: Path) -> Job:
    """The job with what the clock and the hardware decided written in, so that it repeats."""
    members = []
    for course in courses:
        for pupil in {pupil.name: pupil for pupil in course.pupils}.values():
            settled: dict[str, Any] = {}
            if pupil.outcomes and not pupil.spec.shares:
                # Folds that fitted their steps to the clock will all repeat with the fewest.
                outcome = min(pupil.outcomes, key=lambda one: one.steps)
                names = ("steps", "precision", "batch_size", "learning_rate")
                settled = {name: getattr(outcome, name) for name in names} | {"epochs": None}
            # In a plan, a sweep has yet to run.
            spec = pupil.swept_from if pupil.swept_from and not pupil.outcomes else pupil.spec
            members.append(spec.model_copy(update=settled))
        members += course.heads
    preprocess = job.preprocess
    if len({course.preprocessing.window for course in courses}) == 1:
        chosen = courses[0].preprocessing
        preprocess = preprocess.model_copy(
            update={"size": chosen.window, "spacing": chosen.spacing}
        )
    ensembles = [spec for course in courses for spec in course.ensembles] if job.ensembles else []
    return job.model_copy(
        update={
            "members": tuple(members),
            "ensembles": tuple(dict.fromkeys(ensembles)),
            "time_limit": None,
            "preprocess": preprocess,
            "split": job.split.model_copy(update={"file": split_file}),
        }
    )


def save_signatures(folder: Path, split: Split, earlier: Earlier | None) -> None:
    seen = {audited.signature for audited in split.train + split.validation}
    seen |= {row.tobytes() for row in earlier.signatures} if earlier else set()
    signatures = np.frombuffer(b"".join(sorted(seen)), np.uint8).reshape(len(seen), -1)
    save_file({"signatures": signatures}, folder / SIGNATURES_FILE)


def summary_of(audit: Audit, split: Split) -> DataSummary:
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    return DataSummary(
        fingerprint=audit.fingerprint,
        by_patient=audit.by_patient,
        cases={part: len(cases) for part, cases in parts.items()},
        groups={part: len({one.group for one in cases}) for part, cases in parts.items()},
    )


def libraries() -> dict[str, str]:
    return {name: library_version(name) for name in _LIBRARIES.split()}


def without_paths(job: Job, earlier: Earlier | None) -> dict[str, Any]:
    content = job.as_mapping()
    del content["data"], content["store"], content["split"]["file"]
    content["reading"].pop("patient_pattern", None)
    content.pop("tensorboard", None)
    if earlier:
        content["start_from"] = earlier.bundle.manifest.version
    for member in content["members"]:
        if ":" in member["model"]:
            member["model"] = Path(member["model"]).name
    return content
