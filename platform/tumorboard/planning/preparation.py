"""Getting one task ready to train: its cache, and the lessons and the network of each member."""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.folds import deal_folds
from tumorboard.datasets.splits import Split
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.members.adapters import WithFeatures
from tumorboard.members.build import build_member
from tumorboard.members.registry import Built, find_family
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.course import Course, Pupil
from tumorboard.planning.fine_tuning import Earlier
from tumorboard.planning.hardware import Hardware
from tumorboard.planning.keys import lesson_keys
from tumorboard.planning.members import candidates, ensembles_of
from tumorboard.planning.preprocessing import choose_patch
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.preprocess.texture import TEXTURE
from tumorboard.scans.orientation import left_right_axis
from tumorboard.tasks import TASKS, Task
from tumorboard.training.examples import example_maker, guided_by
from tumorboard.training.lesson import Lesson, slot_for
from tumorboard.workers import ordered_map, usable_cores

Track = Callable[[Iterable[dict[str, np.ndarray]], str, int], Iterable[dict[str, np.ndarray]]]
_MOST_EPOCHS = 200
_FEWEST_STEPS_TO_STOP_AT = 1500
_SIDE = re.compile(r"(?<![a-z])(left|right|[lr](?![a-z]))|(?-i:Left|Right)", re.IGNORECASE)
_GENTLE_MODELS = re.compile(r"vit|deit|swin|beit|convnext|eva|mit_b", re.IGNORECASE)


@dataclass(frozen=True)
class Preparation:
    job: Job
    """With its members, `folds` and `last_fit` settled."""
    audit: Audit
    split: Split
    hardware: Hardware
    scratch: Path
    track: Track
    earlier: Earlier | None = None

    def course(
        self,
        task: Task,
        specs: Sequence[MemberSpec],
        preprocessing: Preprocessing,
        masks: Course | None = None,
    ) -> Course:
        """`masks` is a course with the same preprocessing, whose scans need not be read again."""
        job, split = self.job, self.split
        cases = [one for one in split.train + split.validation if task.has_truth(one.case)]
        heads = [spec for spec in specs if spec.is_head]
        feeding = {name for head in heads for name in head.inputs}
        folds = self._folds(cases)
        if not folds[0] and any(spec.tune for spec in specs):
            raise TumorboardError("Tuning needs validation cases, and the split has none.")
        if TEXTURE in feeding:
            if self.audit.dimensions != 2:
                raise TumorboardError(
                    "Texture features are for 2D pictures, and these are volumes."
                )
            preprocessing = preprocessing.model_copy(update={"texture": job.preprocess.texture})
        guide = self._guide(task, cases) if any(map(_takes_guide, specs)) else None
        entrants = []
        for spec in (spec for spec in specs if not spec.is_head):
            for number, (settings, candidate) in enumerate(candidates(spec), 1):
                own_guide = guide if _takes_guide(candidate) else None
                slot = slot_for(task, preprocessing, own_guide)
                built = build_member(candidate, slot, self._seed(spec))
                if spec.name in feeding:
                    built = replace(built, network=WithFeatures(built.network))
                if self.earlier:
                    self.earlier.load_into(built.network, str(spec.name))
                name = f"{spec.name}~{number}" if settings else str(spec.name)
                pupil = Pupil(candidate, built, (), (), settings, spec if settings else None)
                entrants.append((name, pupil, own_guide))

        if guide and masks and masks.cases == cases:
            examples = (
                guided_by(masks.cache, number, task, audited.case)
                for number, audited in enumerate(cases)
            )
            cache = Cache.write(self.scratch / f"{task.name}.cache", examples)
        else:
            cache = self._cached(task, preprocessing, guide, cases)
        training = cache.subset(sorted(set(range(len(cases))) - set(folds[0] * (len(folds) == 1))))
        if job.preprocess.crop is None and training.stack("cropped_away").mean() > 0.005:
            # Masks reach into what looks like air, where a cropped model could never find them.
            preprocessing = preprocessing.model_copy(update={"crop": False})
            cache = self._cached(task, preprocessing, guide, cases)
            training = cache.subset(range(len(training)))
        if not training.stack("amounts").any():
            raise TumorboardError(
                f"{job.data}: every training mask is empty. Check the mask files."
            )
        augmentation = job.augment
        if augmentation.flip is None:
            augmentation = augmentation.model_copy(
                update={"flip": not is_one_sided(task, training)}
            )
        voxels = sum(math.prod(training.get(n, "image").shape[1:]) for n in range(len(training)))
        windows = voxels / math.prod(preprocessing.window)

        pupils = []
        for name, pupil, own_guide in entrants:
            spec = pupil.spec.model_copy(update={"mirror": pupil.spec.mirror and augmentation.flip})
            batch_size = spec.batch_size or self._batch_size(task, spec)
            epoch, built = windows / batch_size, pupil.built
            patch = choose_patch(preprocessing, cases, built.multiple) if built.any_size else None
            lessons = tuple(
                Lesson(
                    name=f"{name} (fold {number + 1})" if len(folds) > 1 else name,
                    task=task,
                    window=preprocessing.window,
                    spacing=preprocessing.spacing,
                    cache=cache,
                    augmentation=augmentation,
                    batch_size=batch_size,
                    learning_rate=spec.learning_rate or self._rate(spec, built, task),
                    steps=spec.steps or (math.ceil(spec.epochs * epoch) if spec.epochs else None),
                    most_steps=max(_FEWEST_STEPS_TO_STOP_AT, round(_MOST_EPOCHS * epoch)),
                    precision=spec.precision,
                    seed=self._seed(spec) + number,
                    held_out=fold,
                    last_fit=bool(job.last_fit and fold),
                    guide=own_guide,
                    patch=patch,
                )
                for number, fold in enumerate(folds)
            )
            pupil = replace(pupil, spec=spec, lessons=lessons)
            data = (self.audit.fingerprint, [one.case.name for one in cases], preprocessing)
            pupils.append(replace(pupil, keys=lesson_keys(pupil, data, job.time_limit)))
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
            cases=cases,
            cache=cache,
            folds=folds,
            test=[one for one in split.test if task.has_truth(one.case)],
        )

    def _folds(self, cases: Sequence[AuditedCase]) -> list[tuple[int, ...]]:
        """Dealt over all cases, so that every task holds out the same patients."""
        split, count = self.split, self.job.folds or 1
        groups = [{audited.group for audited in split.validation}]
        if count > 1:
            groups = deal_folds(split.train + split.validation, count, self.job.seed)
        return [tuple(n for n, one in enumerate(cases) if one.group in fold) for fold in groups]

    def _guide(self, task: Task, cases: Sequence[AuditedCase]) -> Task | None:
        if task.dense or self.audit.dimensions != 2:
            return None
        plain = [audited.case for audited in cases]
        others = (kind.learnable(self.audit, plain) for kind in TASKS.values() if kind.dense)
        return next((one for one in others if one and all(map(one.has_truth, plain))), None)

    def _cached(
        self,
        task: Task,
        preprocessing: Preprocessing,
        guide: Task | None,
        cases: Sequence[AuditedCase],
    ) -> Cache:
        make = example_maker(self.audit, task, preprocessing, guide)
        threads = min(usable_cores(), 16 if self.audit.dimensions == 2 else 4)
        examples = ordered_map(make, (audited.case for audited in cases), threads)
        path = self.scratch / f"{task.name}-{preprocessing.crop}.cache"
        return Cache.write(path, self.track(examples, "caching", len(cases)))

    def _seed(self, spec: MemberSpec) -> int:
        """By name and not by place, so that a new member changes no other."""
        return zlib.crc32(f"{self.job.seed} {spec.name}".encode()) // 2

    def _batch_size(self, task: Task, spec: MemberSpec) -> int:
        if self.audit.dimensions == 2:
            on_cpu = 8 if _takes_guide(spec) else 16
            return max(32 if self.hardware.gpus else on_cpu, 2 * spec.workers)
        return max(2 if task.dense else 8, 2 * spec.workers)

    def _rate(self, spec: MemberSpec, built: Built, task: Task) -> float:
        if built.learning_rate:
            rate = built.learning_rate
        elif _GENTLE_MODELS.search(f"{spec.model} {spec.encoder}"):
            rate = 1e-4 if built.weights else 5e-4
        else:
            rate = 3e-3 if not built.weights else 2e-3 if task.dense else 1e-3
        return rate / 2 if self.earlier else rate


def _takes_guide(spec: MemberSpec) -> bool:
    family, name = find_family(spec)
    return family.takes_guide(name)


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
