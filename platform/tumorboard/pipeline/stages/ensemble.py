"""Fitting everything that rests on out-of-fold predictions, with the weight search on Ray Tune."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tumorboard.ensemble.calibration import Calibration, calibrate
from tumorboard.ensemble.cascade import Cascade
from tumorboard.ensemble.cascade_search import CascadeSearch
from tumorboard.ensemble.decoding import choose_decoding
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.joint_search import JointProblem
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.methods import Method, WeightSearch
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.quality import Quality, fit_quality, measure_quality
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
    quality: Quality | None = None
    contributions: Sequence[float] = ()
    search_progress: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Ensembles:
    members: TrainedMembers
    by_task: Sequence[Ensemble]


def fit_ensembles(run: Run, members: TrainedMembers) -> Ensembles:
    with run.stage("validating"):
        held_out = [_predictions(run, task) for task in members.tasks]
        searches = [*map(_weight_search, members.tasks, held_out)]
    problems = [search.search_problems() for search in searches]
    with run.stage("searching for weights"):
        every = [problem for of_task in problems for problem in of_task]
        deadline = run.budget.deadline(members.reserve.after_search)
        found = iter(search_weights(every, run.job.search, run.job.seed, deadline, run.scratch))
    with run.stage("validating"):
        by_task = [
            _fitted(task, predictions, search, [next(found) for _ in of_task])
            for task, predictions, search, of_task in zip(
                members.tasks, held_out, searches, problems, strict=True
            )
        ]
    return Ensembles(members, by_task)


def _predictions(run: Run, trained: TrainedTask) -> OutOfFold | None:
    if not (cases := trained.plan.held_out):
        return None
    predictions = out_of_fold(run, trained, trained.members)
    if not trained.plan.described_by_answer:
        return predictions
    thumbnails = (trained.cache.get(case, "thumbnail") for case in cases)
    return predictions.by_answer(trained.plan.task, thumbnails)


def _weight_search(trained: TrainedTask, predictions: OutOfFold | None) -> WeightSearch:
    plan, names = trained.plan, [member.name for member in trained.members]
    if not predictions:
        return WeightSearch(names, plan.ensembles)
    joint, decodings = None, plan.task.decoding_search(plan.lesion_spacing)
    if decodings and len(names) > 1:
        joint = JointProblem.draw(decodings, predictions, _costs(trained))
    return WeightSearch(names, plan.ensembles, Samples.draw(predictions, plan.search_loss), joint)


def _costs(trained: TrainedTask) -> np.ndarray:
    return np.array([member.operations + 1 for member in trained.members])


def _fitted(
    trained: TrainedTask,
    predictions: OutOfFold | None,
    search: WeightSearch,
    searched: Sequence[Searched],
) -> Ensemble:
    plan, members = trained.plan, trained.members
    methods = search.methods([one.weights for one in searched])
    familiarity = Familiarity.fit(trained.cache.stack("descriptor"), plan.patients)
    if not (predictions and (samples := search.samples) and (knowledge := search.knowledge)):
        return Ensemble(trained, plan.task, methods, familiarity)

    *_, served = methods.values()
    routing, spacing = served.routing, plan.lesion_spacing
    cases = zip(samples.descriptors, samples.patients, strict=True)
    weights = [route(routing, knowledge, *case) for case in cases]
    by_output = [*map(routing.by_output, weights)]
    enough = samples.patient_count >= FEWEST_PATIENTS
    decodings = plan.task.decodings(spacing) if enough else [plan.task]
    # The search scored samples of voxels, so its choice must also hold on the whole masks.
    task, score = choose_decoding(
        [served.task, *decodings] if served.task else decodings, predictions, by_output, spacing
    )
    signs, qualities = measure_quality(task, predictions, by_output)
    knowledge = replace(knowledge, qualities=qualities)
    cascade = None
    weighted = [one for one, weight in zip(members, routing.weights, strict=True) if weight]
    if not (routing.selects or any(member.spec.inputs for member in weighted)):
        cascade = CascadeSearch(
            task,
            plan.preprocessing.window if spacing else None,
            search.members,
            _costs(trained),
            weights,
            knowledge,
            predictions,
            routing,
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
        fit_quality(task, signs, knowledge, samples.descriptors),
        contributions(samples).tolist(),
        searched[0].progress if searched else (),
    )
