"""Getting one task ready to train: its caches, and a lesson and a network for each member."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.splits import Split
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.members.build import build_member
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.preprocessing import choose_preprocessing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Task
from tumorboard.training.augment import left_right_axis
from tumorboard.training.examples import example_maker
from tumorboard.training.lesson import Lesson, slot_for
from tumorboard.workers import ordered_map, usable_cores

Track = Callable[[Iterable[dict[str, np.ndarray]], str, int], Iterable[dict[str, np.ndarray]]]
_MOST_EPOCHS = 200
_FEWEST_STEPS_TO_STOP_AT = 1500
_SIDE = re.compile(r"left|right|(^|[\W_])[lr]($|[\W_])", re.IGNORECASE)
_GENTLE_MODELS = re.compile(r"vit|deit|swin|beit|convnext|eva|mit_b", re.IGNORECASE)


@dataclass(frozen=True)
class Pupil:
    spec: MemberSpec
    built: Built
    lesson: Lesson


@dataclass(frozen=True)
class Course:
    task: Task
    preprocessing: Preprocessing
    pupils: list[Pupil]
    validation: list[AuditedCase]
    validation_cache: Cache
    test: list[AuditedCase]
    search_loss: str


def prepare_course(
    job: Job,
    audit: Audit,
    split: Split,
    task: Task,
    specs: Sequence[MemberSpec],
    hardware: Hardware,
    core_seconds: float,
    scratch: Path,
    track: Track,
) -> Course:
    training, validation, test = (
        [audited for audited in part if task.has_truth(audited.case)]
        for part in (split.train, split.validation, split.test)
    )
    options = job.preprocess
    if not options.size and audit.dimensions == 2 and all(spec.size for spec in specs):
        options = options.model_copy(update={"size": max(spec.size or 0 for spec in specs)})
    preprocessing = choose_preprocessing(audit, task, training, options, hardware, core_seconds)
    slot = slot_for(task, preprocessing)
    seeds = [job.seed + number for number in range(len(specs))]
    networks = [build_member(spec, slot, seed) for spec, seed in zip(specs, seeds, strict=True)]

    def cached(part: str, cases: Sequence[AuditedCase]) -> Cache:
        make = example_maker(audit, task, preprocessing)
        threads = min(usable_cores(), 16 if audit.dimensions == 2 else 4)
        examples = ordered_map(make, (audited.case for audited in cases), threads)
        path = scratch / f"{task.name}-{part}.cache"
        return Cache.write(path, track(examples, f"caching {part} cases", len(cases)))

    cache = cached("training", training)
    if options.crop is None and cache.stack("cropped_away").mean() > 0.005:
        # Masks reach into what looks like air, where a cropped model could never find them.
        preprocessing = preprocessing.model_copy(update={"crop": False})
        cache = cached("training", training)
    if not cache.stack("amounts").any():
        raise TumorboardError(f"{job.data}: every training mask is empty. Check the mask files.")

    augmentation = job.augment
    if augmentation.flip is None:
        augmentation = augmentation.model_copy(update={"flip": not _one_sided(task, cache)})
    voxels = sum(math.prod(cache.get(case, "image").shape[1:]) for case in range(len(cache)))
    windows = voxels / math.prod(preprocessing.window)
    pupils = []
    for spec, built, seed in zip(specs, networks, seeds, strict=True):
        batch_size = spec.batch_size or _batch_size(task, preprocessing, hardware)
        epoch = windows / batch_size
        lesson = Lesson(
            name=str(spec.name),
            task=task,
            preprocessing=preprocessing,
            cache=cache,
            augmentation=augmentation,
            batch_size=batch_size,
            learning_rate=spec.learning_rate or _learning_rate(spec, built, task),
            steps=spec.steps or (math.ceil(spec.epochs * epoch) if spec.epochs else None),
            most_steps=max(_FEWEST_STEPS_TO_STOP_AT, round(_MOST_EPOCHS * epoch)),
            precision=spec.precision,
            seed=seed,
        )
        pupils.append(Pupil(spec, built, lesson))
    loss = job.search.loss if job.search.loss in task.search_losses else task.search_losses[0]
    validation_cache = cached("validation", validation)
    return Course(task, preprocessing, pupils, validation, validation_cache, test, str(loss))


def _batch_size(task: Task, preprocessing: Preprocessing, hardware: Hardware) -> int:
    if preprocessing.dimensions == 2:
        return 32 if hardware.gpus else 16
    return 2 if task.dense else 8


def _learning_rate(spec: MemberSpec, built: Built, task: Task) -> float:
    if _GENTLE_MODELS.search(f"{spec.model} {spec.encoder}"):
        return 1e-4 if built.weights else 5e-4
    if not built.weights:
        return 3e-3
    return 2e-3 if task.dense else 1e-3


def _one_sided(task: Task, cache: Cache) -> bool:
    """Whether a mirrored scan would need another label: by name, or by where regions lie."""
    if any(_SIDE.search(name) for name in task.outputs):
        return True
    if not task.dense:
        return False
    axis = left_right_axis(cache.get(0, "image").ndim - 1)
    widths = np.array([cache.get(case, "image").shape[1 + axis] for case in range(len(cache))])
    for points in cache.stack("points")[..., axis].swapaxes(0, 1):
        present = points[:, 0] >= 0
        offsets = points[present].mean(1) / widths[present] - 0.5
        if len(offsets) >= 5 and max((offsets > 0.03).mean(), (offsets < -0.03).mean()) > 0.9:
            return True
    return False
