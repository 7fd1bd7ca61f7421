"""Getting one task ready to train: its caches, and a lesson and a network for each member."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.splits import Split
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.members.adapters import WithFeatures
from tumorboard.members.build import build_member
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.course import Course, Pupil
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.members import candidates, ensembles_of
from tumorboard.planning.preprocessing import choose_preprocessing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.preprocess.texture import TEXTURE
from tumorboard.tasks import Task
from tumorboard.training.augment import left_right_axis
from tumorboard.training.examples import example_maker
from tumorboard.training.lesson import Lesson, slot_for
from tumorboard.workers import ordered_map, usable_cores

Track = Callable[[Iterable[dict[str, np.ndarray]], str, int], Iterable[dict[str, np.ndarray]]]
_MOST_EPOCHS = 200
_FEWEST_STEPS_TO_STOP_AT = 1500
_SIDE = re.compile(r"(?<![a-z])(left|right|[lr](?![a-z]))|(?-i:Left|Right)", re.IGNORECASE)
_GENTLE_MODELS = re.compile(r"vit|deit|swin|beit|convnext|eva|mit_b", re.IGNORECASE)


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
    heads = [spec for spec in specs if spec.is_head]
    feeding = {name for head in heads for name in head.inputs}
    entrants = [
        (settings, candidate, seed)
        for seed, spec in enumerate((spec for spec in specs if not spec.is_head), job.seed)
        for settings, candidate in candidates(spec)
    ]
    if not validation and any(spec.tune for spec in specs):
        raise TumorboardError("Tuning needs validation cases, and the split has none.")
    if TEXTURE in feeding and audit.dimensions != 2:
        raise TumorboardError("Texture features are for 2D pictures, and these are volumes.")

    options, sizes = job.preprocess, [spec.size for _, spec, _ in entrants]
    if not options.size and audit.dimensions == 2 and sizes and all(sizes):
        options = options.model_copy(update={"size": max(filter(None, sizes))})
    preprocessing = choose_preprocessing(audit, task, training, options, hardware, core_seconds)
    if TEXTURE in feeding:
        preprocessing = preprocessing.model_copy(update={"texture": options.texture})
    networks = [
        build_member(spec, slot_for(task, preprocessing), seed) for _, spec, seed in entrants
    ]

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
        augmentation = augmentation.model_copy(update={"flip": not is_one_sided(task, cache)})
    voxels = sum(math.prod(cache.get(case, "image").shape[1:]) for case in range(len(cache)))
    windows = voxels / math.prod(preprocessing.window)
    pupils: list[Pupil] = []
    for (settings, spec, seed), built in zip(entrants, networks, strict=True):
        if spec.name in feeding:
            built = replace(built, network=WithFeatures(built.network))
        batch_size = spec.batch_size or _batch_size(task, preprocessing, hardware)
        epoch = windows / batch_size
        lesson = Lesson(
            name=f"{spec.name}~{len(pupils) + 1}" if settings else str(spec.name),
            task=task,
            window=preprocessing.window,
            spacing=preprocessing.spacing,
            cache=cache,
            augmentation=augmentation,
            batch_size=batch_size,
            learning_rate=spec.learning_rate or _learning_rate(spec, built, task),
            steps=spec.steps or (math.ceil(spec.epochs * epoch) if spec.epochs else None),
            most_steps=max(_FEWEST_STEPS_TO_STOP_AT, round(_MOST_EPOCHS * epoch)),
            precision=spec.precision,
            seed=seed,
        )
        pupils.append(Pupil(spec, built, lesson, settings))
    loss = job.search.loss if job.search.loss in task.search_losses else task.search_losses[0]
    return Course(
        task=task,
        preprocessing=preprocessing,
        pupils=pupils,
        heads=heads,
        head_cases=job.head_cases,
        ensembles=ensembles_of(job, specs),
        search_loss=str(loss),
        seed=job.seed,
        cache=cache,
        training_patients=np.array([audited.group for audited in training]),
        validation=validation,
        validation_cache=cached("validation", validation),
        test=test,
    )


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


def is_one_sided(task: Task, cache: Cache) -> bool:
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
