"""The one training loop, for every member, task and device."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from tumorboard.errors import TumorboardError
from tumorboard.members.fitted import Fitted
from tumorboard.members.spec import Precision
from tumorboard.training.augment import augment
from tumorboard.training.examples import TARGET_SCALE, draw_batches
from tumorboard.training.lesson import Lesson, Outcome
from tumorboard.training.precision import forward
from tumorboard.training.schedule import Schedule

Batch = tuple[torch.Tensor, torch.Tensor]
_SECONDS_WORTH_TIMING = 45
_VOXELS_TO_FIT_ON = 4_000_000


def train_network(
    network: nn.Module,
    lesson: Lesson,
    device: torch.device,
    seconds: float | None = None,
    on_step: Callable[[float, float], None] = lambda progress, loss: None,
) -> Outcome:
    """Train in place. `on_step` gets the share of the work done and the recent loss."""
    started = time.monotonic()
    for part in network.modules():
        if isinstance(part, Fitted):
            _fit(part, lesson)
            return Outcome(1, "float32", False, time.monotonic() - started, 0.0, "cpu")
    _place(network, device)
    precision = lesson.precision or _fastest_precision(network, lesson, device, seconds)
    torch.manual_seed(lesson.seed)
    optimiser = _optimiser(network)
    seconds_left = None if seconds is None else seconds - (time.monotonic() - started)
    schedule = Schedule(lesson.steps, lesson.most_steps, seconds_left)
    recent_loss = torch.zeros((), device=device)
    reported = 0.0
    for share, batch in zip(schedule, _batches(lesson, device), strict=False):
        for group in optimiser.param_groups:
            group["lr"] = lesson.learning_rate * share
        loss = _backward(network, lesson, batch, precision)
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        optimiser.step()
        recent_loss.lerp_(loss, max(0.05, 1 / schedule.steps_done))
        # Reading the loss makes a GPU wait, so it is done once a second.
        if time.monotonic() - reported > 1:
            reported = time.monotonic()
            on_step(schedule.progress, _finite(recent_loss, lesson))
    network.zero_grad()
    return Outcome(
        steps=schedule.steps_done,
        precision=precision,
        hurried=schedule.hurried,
        seconds=time.monotonic() - started,
        loss=_finite(recent_loss, lesson),
        device=device.type,
    )


def _fit(network: Fitted, lesson: Lesson) -> None:
    if lesson.task.dense:
        count = max(2, _VOXELS_TO_FIT_ON // math.prod(lesson.window))
        images, targets = next(
            draw_batches(lesson.cache, lesson.task, lesson.window, count, lesson.seed)
        )
    else:
        images, targets = lesson.cache.stack("image"), lesson.cache.stack("target")
    network.fit(images.astype(np.float32), targets / np.float32(TARGET_SCALE), lesson.seed)


def _place(network: nn.Module, device: torch.device) -> None:
    network.to(device).train()
    for parameter in network.parameters():
        if parameter.ndim in (4, 5):
            parameter.data = parameter.data.to(memory_format=_channels_last(parameter))


def _channels_last(tensor: torch.Tensor) -> torch.memory_format:
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def _optimiser(network: nn.Module) -> torch.optim.Optimizer:
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [weight for weight in learned if weight.ndim > 1], "weight_decay": 0.05},
        {"params": [other for other in learned if other.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def _batches(lesson: Lesson, device: torch.device) -> Iterator[Batch]:
    random = torch.Generator().manual_seed(lesson.seed)
    for cached in draw_batches(
        lesson.cache, lesson.task, lesson.window, lesson.batch_size, lesson.seed
    ):
        images, targets = (torch.from_numpy(array).to(device).float() for array in cached)
        targets /= TARGET_SCALE
        if lesson.augmentation:
            images, targets = augment(images, targets, lesson.augmentation, lesson.spacing, random)
        yield images.to(memory_format=_channels_last(images)), targets


def _backward(
    network: nn.Module, lesson: Lesson, batch: Batch, precision: Precision
) -> torch.Tensor:
    images, targets = batch
    loss = lesson.task.loss(forward(network, images, precision).contiguous(), targets)
    network.zero_grad()
    loss.backward()
    return loss.detach()


def _fastest_precision(
    network: nn.Module, lesson: Lesson, device: torch.device, seconds: float | None
) -> Precision:
    """On a CPU with bfloat16 instructions, it doubles some networks' speed and halves others'."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(False) else "float32"
    brief = seconds < _SECONDS_WORTH_TIMING if seconds else lesson.steps and lesson.steps < 30
    if brief or not torch.cpu._is_avx512_bf16_supported():
        return "float32"
    trial, batch = copy.deepcopy(network), next(_batches(lesson, device))
    costs: dict[Precision, float] = {"float32": np.inf, "bfloat16": np.inf}
    for precision in [*costs] * 2:
        started = time.process_time()
        with suppress(RuntimeError):  # an operation that has no bfloat16 form
            _backward(trial, lesson, batch, precision)
            costs[precision] = min(costs[precision], time.process_time() - started)
    return "bfloat16" if costs["bfloat16"] < 0.9 * costs["float32"] else "float32"


def _finite(loss: torch.Tensor, lesson: Lesson) -> float:
    if not loss.isfinite():
        raise TumorboardError(
            f"Member '{lesson.name}' diverged. Give it a learning_rate below "
            f"{lesson.learning_rate:g}."
        )
    return loss.item()
