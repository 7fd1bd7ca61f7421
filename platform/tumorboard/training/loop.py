"""The one training loop, for every member, task and device."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from tumorboard.errors import TumorboardError
from tumorboard.members.spec import Precision
from tumorboard.training.augment import augment
from tumorboard.training.examples import TARGET_SCALE, draw_batches
from tumorboard.training.lesson import Lesson, Outcome
from tumorboard.training.precision import forward
from tumorboard.training.schedule import Schedule

Batch = tuple[torch.Tensor, torch.Tensor]
_SECONDS_WORTH_TIMING = 45


def train_network(
    network: nn.Module,
    lesson: Lesson,
    device: torch.device,
    seconds: float | None = None,
    on_step: Callable[[float, float], None] = lambda progress, loss: None,
) -> Outcome:
    """Train in place. `on_step` gets the share of the work done and the recent loss."""
    started = time.monotonic()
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
    window, spacing = lesson.preprocessing.window, lesson.preprocessing.spacing
    for cached in draw_batches(lesson.cache, lesson.task, window, lesson.batch_size, lesson.seed):
        images, targets = (torch.from_numpy(array).to(device).float() for array in cached)
        images, targets = augment(
            images, targets / TARGET_SCALE, lesson.augmentation, spacing, random
        )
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
    if not torch.cpu._is_avx512_bf16_supported() or (seconds or 0) < _SECONDS_WORTH_TIMING:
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
