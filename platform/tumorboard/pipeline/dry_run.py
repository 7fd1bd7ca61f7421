"""Trying the untrained members, to fail early and to learn what time to keep for after training."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tumorboard.export.backends import seconds_to_choose
from tumorboard.export.onnx_export import export_member
from tumorboard.inference.backends import seconds_for
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.members.build import build_member
from tumorboard.members.spec import IOSpec
from tumorboard.pipeline.cluster import has_cluster
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.cache import Cached, CachedTask
from tumorboard.pipeline.work_items import Assignment
from tumorboard.planning.plan import Plan
from tumorboard.preprocess.windows import count_windows, windows_in_a_batch
from tumorboard.scans import read_scan
from tumorboard.training.trainer import move_to
from tumorboard.workers import usable_cores

_RIVALS = 4
_COUNTS_FOR_A_HELD_OUT_CASE = 8
_WINDOWS_TO_EXPORT = 5
_CASES_IN_THE_REPORT = 3
_SECONDS_FOR_A_HEAD, _SECONDS_TO_SEARCH, _SECONDS_TO_PUBLISH = 2, 8, 9
# For starting and ending the process, and for a machine that is slower than these guesses.
_SECONDS_TO_SPARE = 7
_SHARE_FOR_ABSENCES = 0.04
_SHARE_OF_A_GPU_USED = 0.3


@dataclass(frozen=True)
class Reserve:
    """The seconds that the run still needs after each point."""

    seconds: float
    """After training."""
    after_search: float
    after_export: float


def dry_run(run: Run, plans: Sequence[Cached], assignments: Sequence[Assignment]) -> list[Reserve]:
    """One for each plan, as they are finished in turn. `assignments` are those of the last."""
    with run.stage("trying the members"):
        costs = [_costs(run, plans[-1].plan, task, assignments) for task in plans[-1].tasks]
    fitting, exporting, for_a_case = np.sum(costs, 0).tolist()
    workers = run.hardware.devices if run.hardware.gpus or has_cluster() else usable_cores()
    reserves, later = [], float(_SECONDS_TO_PUBLISH + _SECONDS_TO_SPARE)
    last = plans[-1].plan
    if last.split.test and last.audit.channels.optional and math.isfinite(run.budget.seconds):
        later += _SHARE_FOR_ABSENCES * run.budget.seconds
    for cached in reversed(plans):
        if tested := len(cached.plan.split.test):
            later += for_a_case * (math.ceil(tested / workers) + _CASES_IN_THE_REPORT / 2)
        after_search = later + exporting + fitting
        reserves.append(Reserve(after_search + _SECONDS_TO_SEARCH, after_search, later))
        later = reserves[-1].seconds
    return reserves[::-1]


def _costs(
    run: Run, plan: Plan, cached: CachedTask, assignments: Sequence[Assignment]
) -> tuple[float, float, float]:
    """Seconds to fit the ensemble and to export; and those of one worker for a test case."""
    task, folds = cached.plan, len(cached.plan.folds)
    for head in task.heads:
        build_member(head, IOSpec(1, len(task.task.outputs), (8, 1), dense=False), 0)
    voxels = [math.prod(audited.extent) for audited in task.cases]
    typical = int(np.argsort(voxels)[len(voxels) // 2])
    windows = count_windows(cached.cache.shape(typical, "image")[1:], task.preprocessing.window)
    exporting, predicting = {}, {}
    for assignment in (one for one in assignments if one.task is cached):
        member, config = assignment.member, assignment.config
        network, examples = copy.deepcopy(member.built.network), config.examples()
        weights = sum(weight.numel() for weight in network.parameters())
        if run.job.members:  # the planner's own are known to export
            export_member(member.name, network, examples, run.scratch / "dry-run")
        runtime = TorchRuntime(move_to(network, torch.device("cpu")))
        copies = folds * (1 + member.spec.mirror)
        batch = examples[: windows_in_a_batch(config.window)]
        window = copies * seconds_for(runtime, batch) / len(batch)
        choosing = seconds_to_choose(
            window, weights * folds, run.budget.for_a_backend, config.window
        )
        # The last candidate of a tuned member stands in for whichever will win.
        exporting[member.name] = (
            copies * (1 + weights / 3e7) + _WINDOWS_TO_EXPORT * window + choosing
        )
        on_a_gpu = copies * member.built.operations / plan.speed.exact / 1e9 / _SHARE_OF_A_GPU_USED
        on_a_core = window * min(2, torch.get_num_threads())
        predicting[member.name] = windows * (on_a_gpu if run.hardware.gpus else on_a_core)

    reading, counting = _time_one_case(plan, cached, typical)
    methods = len(predicting) + len(task.heads) + _RIVALS
    cores = run.hardware.cpus if has_cluster() else min(2, usable_cores())
    fitting = counting * _COUNTS_FOR_A_HELD_OUT_CASE * len(task.held_out) / cores
    return (
        fitting + _SECONDS_FOR_A_HEAD * len(task.heads),
        sum(exporting.values()),
        reading + counting * methods + sum(predicting.values()),
    )


def _time_one_case(plan: Plan, cached: CachedTask, number: int) -> tuple[float, float]:
    """The seconds to read and prepare it, and to score one answer."""
    started, task, case = time.monotonic(), cached.plan.task, cached.plan.cases[number].case
    scan = read_scan(case.source)
    _, placement = cached.plan.preprocessing.prepare(scan)
    truth = task.truth(case, scan, plan.audit)
    answer = task.to_prepared(truth[: len(task.outputs)], placement)
    reading = time.monotonic() - started
    for _ in range(2):  # the first pays for imports
        started = time.monotonic()
        task.count(task.to_scan(answer, placement), truth)
    return reading, time.monotonic() - started
