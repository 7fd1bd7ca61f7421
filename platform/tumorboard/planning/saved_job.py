"""A run's job with what the clock and the hardware decided written in, so that it repeats."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.job import Job
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.fine_tuning import BaseBundle
from tumorboard.planning.plan import Plan
from tumorboard.training.config import Outcome


def as_trained(spec: MemberSpec, outcomes: Sequence[Outcome]) -> MemberSpec:
    if spec.shares:
        return spec
    # Folds that fitted their steps to the clock will all repeat with the fewest.
    outcome = min(outcomes, key=lambda one: one.steps)
    # A GPU's precision needs no timing, and would not suit a CPU.
    names = ["steps", "batch_size", "learning_rate", *["precision"] * (outcome.device == "cpu")]
    return spec.model_copy(
        update={name: getattr(outcome, name) for name in names} | {"epochs": None}
    )


def settled_job(
    plan: Plan, members: Iterable[MemberSpec], ensembles: Iterable[EnsembleSpec], split_file: Path
) -> Job:
    job, chosen = plan.job, plan.tasks[0].preprocessing
    update: dict[str, object] = {
        "members": tuple(members),
        "ensembles": tuple(dict.fromkeys(ensembles)) if job.ensembles else (),
        "time_limit": None,
        "cross_validate": None,
        "split": job.split.model_copy(update={"file": split_file}),
    }
    if len({task.preprocessing.window for task in plan.tasks}) == 1:
        sizes = {"size": chosen.window, "spacing": chosen.spacing}
        update["preprocess"] = job.preprocess.model_copy(update=sizes)
    return job.model_copy(update=update)


def save_job(job: Job, file: Path) -> None:
    file.write_text(yaml.safe_dump(job.as_mapping(), sort_keys=False), encoding="utf-8")


def without_paths(job: Job, base: BaseBundle | None) -> dict[str, Any]:
    """For the manifest, which names no patient and no folder."""
    content = job.as_mapping()
    del content["data"], content["store"], content["split"]["file"]
    content["reading"].pop("patient_pattern", None)
    content["reading"].pop("clinical_file", None)
    content.pop("tensorboard", None)
    if base:
        content["start_from"] = base.bundle.manifest.version
    for member in content["members"]:
        if ":" in member["model"]:
            member["model"] = Path(member["model"]).name
    return content
