"""Tuning members' settings on Ray Tune. A trial trains one candidate and validates it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
from ray import tune

from tumorboard.ensemble.evidence import Evidence, rows_per_case, sample_case
from tumorboard.errors import TumorboardError
from tumorboard.inference.members import Member
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.pipeline.fan_out import crew_for, ship
from tumorboard.pipeline.quiet_tune import run_tuner
from tumorboard.pipeline.worker import Unit, explain_failure, setback_of, train_unit
from tumorboard.planning.hardware import Hardware
from tumorboard.training.examples import TARGET_SCALE
from tumorboard.training.learner import under


@dataclass(frozen=True)
class Candidate:
    unit: Unit
    patients: Sequence[int]
    """Of the held-out cases."""
    loss: str


class Verdict(NamedTuple):
    loss: float
    score: float | None
    """The task's headline score, at the members' resolution."""


def sweep(
    candidates: Sequence[Candidate], hardware: Hardware, deadline: float | None, storage: Path
) -> dict[str, Verdict]:
    """By lesson. A candidate that diverged or ran out of memory has none."""
    at_once, crew = crew_for([candidate.unit for candidate in candidates], hardware)
    seconds = deadline and (deadline - time.monotonic()) / math.ceil(len(candidates) / at_once)
    trial = tune.with_parameters(
        _trial,
        candidates=[ship(candidate) for candidate in candidates],
        seconds=seconds,
        threads=int(crew.resources["CPU"]),
    )
    results = run_tuner(
        tune.with_resources(trial, crew.resources),
        tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
        storage,
        {"candidate": tune.grid_search(list(range(len(candidates))))},
    )
    verdicts = {}
    for result in results:
        stopped = "A worker stopped during the sweep. Run the job again: finished work is kept."
        verdict = (result.metrics or {}).get("verdict", stopped)
        if isinstance(verdict, str):
            raise TumorboardError(verdict)
        if verdict:
            verdicts[candidates[result.config["candidate"]].unit.lesson.name] = verdict
    return verdicts


def _trial(
    config: dict[str, Any], candidates: Sequence[ray.ObjectRef], seconds: float | None, threads: int
) -> dict[str, Any]:
    candidate: Candidate = ray.get(candidates[config["candidate"]])
    unit = candidate.unit
    try:
        unit.workspace.check_reachable(ray.util.get_node_ip_address())
        with unit.courier.scratch_file(unit.lesson.cache.path) as file:
            unit = replace(unit, lesson=unit.lesson.reading(file))
            if earlier := unit.workspace.result(unit.key):
                unit.network.load_state_dict(under("network", earlier.tensors))
            else:
                train_unit(unit, seconds, threads, lambda progress: None)
            return {"verdict": _validate(unit, candidate)}
    except Exception as error:
        return {"verdict": None if setback_of(error) else explain_failure(unit.lesson.name, error)}


def _validate(unit: Unit, candidate: Candidate) -> Verdict:
    lesson, samples, tallies = unit.lesson, [], []
    device = next((str(weight.device) for weight in unit.network.parameters()), "cpu")
    member = Member(lesson.task, lesson.window, TorchRuntime(unit.network, device))
    for case in lesson.held_out:
        probabilities = member([lesson.cache.get(case, "image")])[0].probabilities
        truth = lesson.cache.get(case, "target") / np.float32(TARGET_SCALE)
        rows = rows_per_case(len(lesson.held_out))
        samples.append(sample_case([probabilities], truth, rows, np.empty(0)))
        tallies.append(lesson.task.tally(probabilities, truth > 0.5))
    evidence = Evidence.gather(samples, candidate.patients, candidate.loss)
    scores = lesson.task.scores(np.stack(tallies), evidence.patients)
    return Verdict(float(evidence.mean_losses(np.ones((1, 1)))[0]), scores[lesson.task.headline])
