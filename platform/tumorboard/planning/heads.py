"""Fitting heads on the features that trained members give for training cases."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from tumorboard.bundles.manifest import member_folder
from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.bee_colony import select_features
from tumorboard.inference.members import Member, joined_features
from tumorboard.inference.predictor import share_cores
from tumorboard.members.adapters import Standardised
from tumorboard.members.build import build_member
from tumorboard.members.spec import Slot
from tumorboard.planning.course import Course, Pupil
from tumorboard.training.export import export_member
from tumorboard.training.lesson import Lesson
from tumorboard.training.loop import train_network
from tumorboard.workers import ordered_map

_BATCH_SIZE = 32
_STEPS = 600


def fit_heads(
    course: Course,
    trained: Mapping[str, Member],
    folder: Path,
    scratch: Path,
    rehearsing: bool = False,
) -> list[Pupil]:
    """Each backbone runs once a case, whatever the number of heads. A rehearsal only tries them."""
    if not course.heads:
        return []
    training = np.setdiff1d(np.arange(len(course.cache)), course.held_out)
    labels = course.cache.stack("target").argmax(1)
    count = 2 if rehearsing else course.head_cases
    cases = training[_spread_over_classes(labels[training], count, course.seed)]
    labels, patients = labels[cases], course.patients[cases]
    sources = dict.fromkeys(name for spec in course.heads for name in spec.inputs)

    def features_of(case: int) -> dict[str, np.ndarray]:
        image = course.cache.get(case, "image")
        backbones = {name: trained[name] for name in sources if name in trained}
        opinions = {name: member([image])[0] for name, member in backbones.items()}
        measured = course.preprocessing.measure(image)
        return {name: joined_features([name], opinions, measured) for name in sources}

    at_once = share_cores(course.preprocessing.dimensions)[0]
    features = list(ordered_map(features_of, cases.tolist(), at_once))

    @cache
    def table(inputs: tuple[str, ...], select: bool) -> tuple[np.ndarray, ...]:
        raw = np.stack([joined_features(inputs, {}, case) for case in features])
        centre, spread = raw.mean(0), raw.std(0)
        # A feature that never varied must not be blown up when it does.
        scale = np.where(spread > 1e-4, spread, np.float32(1))
        columns = np.arange(raw.shape[1])
        if select:
            columns = select_features((raw - centre) / scale, labels, patients, course.seed)
        return raw, columns, centre[columns], scale[columns]

    pupils = []
    for seed, spec in enumerate(course.heads, course.seed):
        raw, columns, centre, scale = table(spec.inputs, bool(spec.select) and not rehearsing)
        targets = (course.cache.get(case, "target") for case in cases)
        examples = (
            {"image": row[None, :, None], "target": target, "amounts": target / 255}
            for row, target in zip((raw[:, columns] - centre) / scale, targets, strict=True)
        )
        batch_size = spec.batch_size or _BATCH_SIZE
        by_epochs = int(np.ceil((spec.epochs or 0) * len(cases) / batch_size))
        lesson = Lesson(
            name=str(spec.name),
            task=course.task,
            window=(len(columns), 1),
            spacing=None,
            cache=Cache.write(scratch / f"{spec.name}.features", examples),
            augmentation=None,
            batch_size=batch_size,
            learning_rate=spec.learning_rate or 3e-3,
            steps=1 if rehearsing else spec.steps or by_epochs or _STEPS,
            most_steps=_STEPS,
            precision="float32",
            seed=seed,
        )
        with warnings.catch_warnings(action="ignore"):
            built = build_member(
                spec, Slot(1, len(course.task.outputs), lesson.window, False), seed
            )
            outcome, _ = train_network(built.network, lesson, torch.device("cpu"))
        network = Standardised(built.network, columns, centre, scale)
        # Checked between cases: on a case itself, rounding may break a tie either way.
        between = (0.6 * raw[:2] + 0.4 * raw[-2:]).astype(np.float32)
        gap = export_member(lesson.name, network, between, folder / member_folder(lesson.name))
        pupils.append(
            Pupil(spec, replace(built, network=network), (lesson,), outcomes=(outcome,), gap=gap)
        )
    return pupils


def _spread_over_classes(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """About `count` cases, in the classes' own proportions and with every class among them."""
    random, share = np.random.default_rng(seed), min(1, count / len(labels))
    by_class = (random.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels))
    return np.sort(np.concatenate([one[: max(2, round(share * len(one)))] for one in by_class]))
