"""Trying the untrained members, to fail early and to learn what time to keep for after training."""

import math
import time
from pathlib import Path

import numpy as np
import torch

from tumorboard.bundles.manifest import member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.inference.variants import seconds_for
from tumorboard.inference.windows import count_windows
from tumorboard.planning.compiling import seconds_to_compile
from tumorboard.planning.course import Course
from tumorboard.planning.export import as_member
from tumorboard.planning.heads import fit_heads
from tumorboard.scans import read_scan
from tumorboard.training.export import export_member

_RIVALS = 4
_DECODINGS = 10
_SECONDS_FOR_A_HEAD = 2.0


def rehearse(
    course: Course, audit: Audit, scratch: Path, proven: bool, time_limit: float | None
) -> float:
    """The seconds that exporting, validating and testing will take. `proven` members do export."""
    folder, on_gpu = scratch / "rehearsal", torch.cuda.is_available()
    at_once, threads = share_cores(course.preprocessing.dimensions)
    voxels = [math.prod(audited.extent) for audited in course.cases]
    typical = int(np.argsort(voxels)[len(voxels) // 2])
    windows = count_windows(
        course.cache.get(typical, "image").shape[1:], course.preprocessing.window
    )
    folds, members, by_member = len(course.folds), {}, {}
    for pupil in course.pupils:
        network, lesson = pupil.built.network, pupil.lessons[0]
        examples, started = lesson.examples(), time.monotonic()
        weights = sum(weight.numel() for weight in network.parameters())
        if proven:
            exporting = 0.4 + weights / 3e7
            member = Member(
                course.task, lesson.window, TorchRuntime(network, "cuda" if on_gpu else "cpu")
            )
        else:
            export_member(pupil.name, network, examples, folder / member_folder(pupil.name))
            exporting = time.monotonic() - started
            member = as_member(course, pupil, folder, network)
        # PyTorch has used every core on one window. Exported, pictures go several at once.
        speed_up = 1 if on_gpu else min(at_once, 2) if proven else at_once
        alone = seconds_for(member.runtime, examples[:1])
        window = alone / speed_up
        copies = 1 + pupil.spec.mirror
        exports = 2 * folds if folds > 1 else 1 + lesson.last_fit
        # The last candidate of a tuned member stands in for whichever will win.
        members[pupil.name] = member
        compiling = seconds_to_compile(alone * copies * folds, weights * folds, time_limit)
        by_member[pupil.name] = (window * copies, exporting * copies * exports + compiling)
        network.cpu()
    heads = fit_heads(course, members, folder, scratch, rehearsing=True)
    for_heads = min(course.head_cases, len(course.cache)) if heads else 0
    runs: float = windows * (len(course.held_out) + for_heads + folds * len(course.test))
    if windows > 1:
        runs += windows * len(course.test) * folds / 2  # the served cascade, again near the lesion
    seconds = sum(once + window * runs for window, once in by_member.values())

    started, case = time.monotonic(), course.cases[typical].case
    scan = read_scan(case.source)
    _, placement = course.preprocessing.prepare(scan)
    truth = course.task.truth(case, scan, audit)
    reading, task = time.monotonic() - started, course.task
    for _ in range(2):  # the first pays for imports
        started = time.monotonic()
        task.tally(task.to_scan(task.to_prepared(truth, placement), placement), truth)
    tallying, methods = time.monotonic() - started, len(by_member) + len(heads) + _RIVALS
    tallies = methods * len(course.test) + _DECODINGS / 4 * len(course.held_out)
    seconds += (reading * len(course.test) + tallying * tallies) / math.sqrt(at_once * threads)
    return seconds + _SECONDS_FOR_A_HEAD * len(heads)
