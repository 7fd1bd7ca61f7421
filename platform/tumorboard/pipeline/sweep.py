"""Tuning members' settings on Ray Tune. A trial trains one candidate and validates it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import tune

from tumorboard.bundles.manifest import ONNX_FILE
from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.evidence import Evidence, rows_per_case, sample_case
from tumorboard.errors import TumorboardError
from tumorboard.inference.members import Member
from tumorboard.inference.runtimes import OnnxRuntime
from tumorboard.pipeline.fan_out import ship, worker_resources
from tumorboard.pipeline.quiet_tune import run_tuner
from tumorboard.pipeline.worker import Unit, explain_failure, train_unit
from tumorboard.planning.hardware import Hardware
from tumorboard.training.examples import TARGET_SCALE
from tumorboard.training.lesson import Lesson, Outcome


@dataclass(frozen=True)
class Candidate:
    unit: Unit
    validation: Cache
    patients: Sequence[int]
    loss: str


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    gap: float
    loss: float
    score: float | None
    """The task's headline score, at the members' resolution."""


def sweep(
    candidates: Sequence[Candidate], hardware: Hardware, deadline: float | None, storage: Path
) -> dict[str, Verdict]:
    seconds = None
    if deadline is not None:
        turns = math.ceil(len(candidates) / hardware.workers(len(candidates)))
        seconds = (deadline - time.monotonic()) / turns
    names = [candidate.unit.lesson.name for candidate in candidates]
    trial = tune.with_parameters(
        _trial, candidates=[ship(candidate) for candidate in candidates], seconds=seconds
    )
    results = run_tuner(
        tune.with_resources(trial, worker_resources(candidates[0].unit, hardware)),
        tune.TuneConfig(reuse_actors=True, max_concurrent_trials=hardware.workers(len(names))),
        storage,
        {"candidate": tune.grid_search(list(range(len(candidates))))},
    )
    verdicts = {}
    for result in results:
        verdict = (result.metrics or {}).get("verdict", "A worker stopped during the sweep.")
        if isinstance(verdict, str):
            raise TumorboardError(verdict)
        verdicts[names[result.config["candidate"]]] = verdict
    return verdicts


def _trial(
    config: dict[str, Any], candidates: Sequence[ray.ObjectRef], seconds: float | None
) -> dict[str, Any]:
    candidate: Candidate = ray.get(candidates[config["candidate"]])
    unit = candidate.unit
    try:
        outcome, gap = train_unit(unit, seconds, lambda done, loss: None)
        runtime = OnnxRuntime(unit.folder / ONNX_FILE, unit.threads)
        member = Member(unit.lesson.task, unit.lesson.window, runtime)
        return {"verdict": Verdict(outcome, gap, *_validate(member, unit.lesson, candidate))}
    except Exception as error:
        return {"verdict": explain_failure(unit.lesson.name, error)}


def _validate(member: Member, lesson: Lesson, candidate: Candidate) -> tuple[float, float | None]:
    cache, samples, tallies = candidate.validation, [], []
    for case in range(len(cache)):
        probabilities = member([cache.get(case, "image")])[0].probabilities
        truth = cache.get(case, "target") / np.float32(TARGET_SCALE)
        samples.append(sample_case([probabilities], truth, rows_per_case(len(cache)), np.empty(0)))
        tallies.append(lesson.task.tally(probabilities, truth > 0.5))
    evidence = Evidence.gather(samples, candidate.patients, candidate.loss)
    scores = lesson.task.scores(np.stack(tallies), evidence.patients)
    return float(evidence.mean_losses(np.ones((1, 1)))[0]), scores[lesson.task.headline]
