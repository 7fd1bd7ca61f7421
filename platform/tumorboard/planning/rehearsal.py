"""Exporting and running the untrained members, to fail early and to learn what time to keep."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from tumorboard.bundles.manifest import ONNX_FILE, WEIGHTS_FILE, member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.ensemble.selection import Ensemble
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import OnnxRuntime, Runtime, TorchRuntime
from tumorboard.inference.stages import Member
from tumorboard.planning.course import Course
from tumorboard.training.assessment import tally_cases
from tumorboard.training.export import export_member

_SECONDS_TO_TIME = 0.4
_DISTINCT_RIVALS = 4


@dataclass(frozen=True)
class Rehearsal:
    export_seconds: float
    """For the slowest member."""
    assessment_seconds: float


def load_members(course: Course, bundle_folder: Path) -> list[Member]:
    """The exported members, on this machine's GPU if it has one."""
    members = []
    for pupil in course.pupils:
        folder = bundle_folder / member_folder(pupil.lesson.name)
        runtime: Runtime
        if torch.cuda.is_available():
            pupil.built.network.load_state_dict(load_file(folder / WEIGHTS_FILE))
            runtime = TorchRuntime(pupil.built.network, "cuda")
        else:
            threads = share_cores(course.preprocessing.dimensions)[1]
            runtime = OnnxRuntime(folder / ONNX_FILE, threads)
        members.append(Member(course.task, course.preprocessing.window, runtime))
    return members


def rehearse(course: Course, audit: Audit, folder: Path) -> Rehearsal:
    export_seconds = 0.0
    for pupil in course.pupils:
        started, name = time.monotonic(), pupil.lesson.name
        examples = pupil.lesson.examples()
        export_member(name, pupil.built.network, examples, folder / member_folder(name))
        export_seconds = max(export_seconds, time.monotonic() - started)
    cases = course.validation or course.test
    if not cases:
        return Rehearsal(export_seconds, 0.0)

    members = load_members(course, folder)
    plain = Ensemble.plain([pupil.lesson.name for pupil in course.pupils])
    drawn = np.random.default_rng(0).dirichlet(np.ones(len(members)), _DISTINCT_RIVALS)
    rivals = plain.rivals | {str(weights): weights for weights in drawn[1:]}
    # Nothing is kept but the time.
    typical = sorted(cases, key=lambda one: np.prod(one.extent))[len(cases) // 2].case
    at_once = share_cores(course.preprocessing.dimensions)[0]
    started, done = time.monotonic(), 0
    while time.monotonic() - started < _SECONDS_TO_TIME:
        tallies = tally_cases(
            members, course.preprocessing, replace(plain, rivals=rivals), audit, [typical] * at_once
        )
        done += len(list(tallies))
    each = (time.monotonic() - started) / done
    for pupil in course.pupils:
        pupil.built.network.cpu()
    return Rehearsal(export_seconds, each * (len(course.test) + 0.8 * len(course.validation)))
