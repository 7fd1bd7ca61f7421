"""Each network's training settings, from the plan and from what its cached cases turn out to be."""

import hashlib
import inspect
import math
import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tumorboard.datasets.cache import Cache
from tumorboard.errors import TumorboardError
from tumorboard.keys import key_of, source_key
from tumorboard.planning.plan import MemberPlan, Plan, TaskPlan, learns_auxiliary
from tumorboard.planning.preprocessing import choose_patch
from tumorboard.scans.orientation import left_right_axis
from tumorboard.tasks import Task
from tumorboard.training.config import TrainConfig

_MOST_EPOCHS = 200
_FEWEST_STEPS_TO_STOP_AT = 1500
_SIDE = re.compile(r"(?<![a-z])(left|right|[lr](?![a-z]))|(?-i:Left|Right)", re.IGNORECASE)
_GENTLE_MODELS = re.compile(r"vit|deit|swin|beit|convnext|eva|mit_b", re.IGNORECASE)


def train_configs(
    plan: Plan, task: TaskPlan, member: MemberPlan, cache: Cache, flip: bool
) -> list[TrainConfig]:
    """One for each fold."""
    spec, built, preprocessing = member.spec, member.built, task.preprocessing
    batch_size = spec.batch_size or _batch_size(plan, task, member)
    batch_size = max(batch_size, 2 * spec.workers) if spec.workers > 1 else batch_size
    voxels = sum(math.prod(cache.shape(case, "image")[1:]) for case in task.training)
    patch, patched = _patch(task, member), spec.patch or built.learns_from_slices
    epoch = voxels / math.prod(patch if patch and patched else preprocessing.window) / batch_size
    rate = _rate(member, task.task) / (2 if plan.job.start_from else 1)
    return [
        TrainConfig(
            name=member.label + f" (fold {number + 1})" * (len(task.folds) > 1),
            task=task.task,
            window=preprocessing.window,
            spacing=preprocessing.spacing,
            cache=cache,
            augmentation=plan.job.augment.model_copy(update={"flip": flip}),
            batch_size=batch_size,
            learning_rate=spec.learning_rate or rate,
            steps=spec.steps or (math.ceil(spec.epochs * epoch) if spec.epochs else None),
            most_steps=max(_FEWEST_STEPS_TO_STOP_AT, round(_MOST_EPOCHS * epoch)),
            precision=spec.precision,
            seed=member.seed + number,
            held_out=fold,
            last_fit=bool(plan.job.last_fit and fold),
            auxiliary=member.auxiliary,
            patch=patch,
            optional_sequences=preprocessing.channels.names * preprocessing.channels.optional,
        )
        for number, fold in enumerate(task.folds)
    ]


def _patch(task: TaskPlan, member: MemberPlan) -> tuple[int, ...] | None:
    window, built, side = task.preprocessing.window, member.built, member.spec.patch
    if built.learns_from_slices and len(window) == 3:
        across = [np.delete(window, axis).min() for axis in task.io.slice_axes]
        return (int(min(side or max(window), *across)),) * 2
    patch = choose_patch(task.preprocessing, task.cases, built.multiple) if built.any_size else None
    if side and not patch:
        raise TumorboardError(
            f"Member '{member.name}' takes no `patch`: it can learn only from whole windows of "
            f"{' x '.join(map(str, window))}. Remove that key."
        )
    most = max(2, side // built.multiple) * built.multiple if side else max(window)
    return patch and tuple(min(one, most) for one in patch)


def _batch_size(plan: Plan, task: TaskPlan, member: MemberPlan) -> int:
    if task.preprocessing.dimensions == 3 and not member.built.learns_from_slices:
        return 2 if task.task.sliding_window else 8
    return 32 if plan.hardware.gpus else 8 if learns_auxiliary(member.spec) else 16


def _rate(member: MemberPlan, task: Task) -> float:
    spec, built = member.spec, member.built
    if built.learning_rate:
        return built.learning_rate
    if _GENTLE_MODELS.search(f"{spec.model} {spec.encoder}"):
        return 1e-4 if built.weights else 5e-4
    return task.pretrained_rate if built.weights else 3e-3


def is_one_sided(task: Task, cache: Cache) -> bool:
    """Whether a mirrored scan would need another label: by name, or by where regions lie."""
    if any(_SIDE.search(name) for name in task.outputs):
        return True
    if not (dimensions := cache.shape(0, "points")[-1]):
        return False
    axis = left_right_axis(dimensions)
    widths = np.array([cache.shape(case, "image")[1 + axis] for case in range(len(cache))])
    for points in cache.stack("points")[..., axis].swapaxes(0, 1):
        present = points[:, 0] >= 0
        offsets = points[present].mean(1) / widths[present] - 0.5
        if len(offsets) >= 5 and max((offsets > 0.03).mean(), (offsets < -0.03).mean()) > 0.9:
            return True
    return False


def weights_key(member: MemberPlan, config: TrainConfig, data: str, limit: float | None) -> str:
    """Of everything that decides the trained weights."""
    spec = member.spec.model_dump(include={"options", "workers", "size", "context"})
    settings = [getattr(config, one.name) for one in fields(config) if one.name != "cache"]
    code = (source_key("training", "tasks", "preprocess"), torch.__version__)
    start = _network_digest(member.built.network)
    return key_of(data, settings, spec, start, None if config.steps else limit, code)


def _network_digest(network: nn.Module) -> str:
    """Of its starting weights, its layers, and the files that define them."""
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        digest.update(name.encode() + tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    for part in network.modules():
        digest.update(f"{type(part).__name__}({part.extra_repr()})".encode())
    for kind in dict.fromkeys(type(part) for part in network.modules()):
        with suppress(OSError, TypeError):  # a class that was typed at a prompt
            digest.update(Path(inspect.getfile(kind)).read_bytes())
    return digest.hexdigest()
