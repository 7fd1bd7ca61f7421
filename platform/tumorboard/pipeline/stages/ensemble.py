"""Fitting everything that rests on out-of-fold predictions, with the weight search on Ray Tune."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.ensemble.calibration import Calibration, calibrate
from tumorboard.ensemble.cascade import Cascade
from tumorboard.ensemble.cascade_search import CascadeSearch
from tumorboard.ensemble.decoding import choose_decoding
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.methods import Method, WeightSearch
from tumorboard.ensemble.router import route
from tumorboard.ensemble.samples import Samples
from tumorboard.ensemble.shapley import contributions
from tumorboard.ensemble.shrinkage import FEWEST_PATIENTS
from tumorboard.pipeline.islands import Searched, search_weights
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.members import TrainedMembers, TrainedTask, out_of_fold
from tumorboard.tasks import Task


@dataclass(frozen=True)
class Ensemble:
    """With no validation cases, only the first four are known."""

    trained: TrainedTask
    task: Task
    """With its decoding fitted."""
    methods: Mapping[str, Method]
    """The served one comes last."""
    familiarity: Familiarity | None
    knowledge: KnowledgeBase | None = None
    validation_score: float | None = None
    calibration: Calibration | None = None
    cascade: Cascade | None = None
    contributions: Sequence[float] = ()
    search_progress: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Ensembles:
    members: TrainedMembers
    by_task: Sequence[Ensemble]


def fit_ensembles(run: Run, members: TrainedMembers) -> Ensembles:
    with run.stage("validating"):
        searches = [_weight_search(run, task) for task in members.tasks]
    problems = [search.search_problems() for search in searches]
    with run.stage("searching for weights"):
        every = [problem for of_task in problems for problem in of_task]
        deadline = run.budget.deadline(members.reserve.after_search)
        found = iter(search_weights(every, run.job.search, run.job.seed, deadline, run.scratch))
    with run.stage("validating"):
        by_task = [
            _fitted(run, task, search, [next(found) for _ in of_task])
            for task, search, of_task in zip(members.tasks, searches, problems, strict=True)
        ]
    return Ensembles(members, by_task)


def _weight_search(run: Run, trained: TrainedTask) -> WeightSearch:
    plan, samples = trained.plan, None
    if plan.held_out:
        samples = Samples.draw(out_of_fold(run, trained, trained.members), plan.search_loss)
    return WeightSearch([member.name for member in trained.members], plan.ensembles, samples)


def _fitted(
    run: Run, trained: TrainedTask, search: WeightSearch, searched: Sequence[Searched]
) -> Ensemble:
    plan, members = trained.plan, trained.members
    methods = search.methods([one.weights for one in searched])
    familiarity = Familiarity.fit(trained.cache.stack("descriptor"), plan.patients)
    if not ((samples := search.samples) and (knowledge := search.knowledge)):
        return Ensemble(trained, plan.task, methods, familiarity)

    routing, predictions = [*methods.values()][-1].routing, out_of_fold(run, trained, members)
    cases = zip(samples.descriptors, samples.patients, strict=True)
    weights = [route(routing, knowledge, *case) for case in cases]
    enough = samples.patient_count >= FEWEST_PATIENTS
    spacing = plan.preprocessing.spacing if plan.task.sliding_window else None
    decodings = plan.task.decodings(spacing) if enough else [plan.task]
    task, score = choose_decoding(decodings, predictions, weights, spacing)
    cascade = None
    weighted = [one for one, weight in zip(members, routing.weights, strict=True) if weight]
    if not (routing.selects or any(member.spec.inputs for member in weighted)):
        cascade = CascadeSearch(
            task,
            plan.preprocessing.window if spacing else None,
            search.members,
            np.array([member.operations + 1 for member in members]),
            weights,
            knowledge,
            predictions,
        ).best()
    return Ensemble(
        trained,
        task,
        methods,
        familiarity,
        knowledge,
        score,
        calibrate(samples, np.array(weights), task.calibrated) if enough else None,
        cascade,
        contributions(samples).tolist(),
        searched[0].progress if searched else (),
    )
