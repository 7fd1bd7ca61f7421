"""The one training loop, for every member, task and device."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import nn

from tumorboard.errors import TumorboardError
from tumorboard.members.fitted import Fitted
from tumorboard.training.learner import Learner, Tensors, fastest_precision, place, prefixed, under
from tumorboard.training.lesson import Lesson, Outcome
from tumorboard.training.progress import Progress
from tumorboard.training.schedule import Schedule
from tumorboard.training.team import Team
from tumorboard.training.workspace import Checkpoints, Saved

_VOXELS_TO_FIT_ON = 4_000_000
_LAST_FIT_RATE = 0.45
# Held-out cases come late, so they are drawn more often to catch up.
_LAST_FIT_DRAWS = 2
_CURVE_POINTS = 25
_CHECKED_BATCHES = 3


class DivergedError(TumorboardError):
    """The loss is no longer a number."""


def train_network(
    network: nn.Module,
    lesson: Lesson,
    device: torch.device,
    seconds: float | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    checkpoints: Checkpoints | None = None,
) -> tuple[Outcome, Tensors | None]:
    """Train in place. After a last fit, also returns the weights that had seen no held-out case."""
    started = time.monotonic()
    for part in network.modules():
        if isinstance(part, Fitted):
            _fit(part, lesson)
            return Outcome(1, "float32", False, time.monotonic() - started, 0, "cpu", 2, 1), None
    lesson, team = replace(lesson, window=lesson.patch or lesson.window), Team()
    saved = team.agree(checkpoints.load() if checkpoints and team.leads else None)
    notes: dict[str, Any] = saved.notes if saved else {}
    if seconds is not None and notes.get("seconds_left") is not None:
        seconds = min(seconds, notes["seconds_left"])
    deadline = None if seconds is None else started + seconds
    place(network, device)
    precision = lesson.precision or notes.get("precision")
    precision = team.agree(precision or fastest_precision(network, lesson, device, seconds))
    learner = Learner(network, lesson, device, precision, team, seconds)
    feed, late_feed = lesson.feed(device), None
    checked = []
    if lesson.held_out and team.leads:
        held_out = lesson.feed(training=0, held_out=1)
        batches = (held_out.batch(number, lesson.batch_size) for number in range(_CHECKED_BATCHES))
        checked = [{name: one.to(device) for name, one in batch.items()} for batch in batches]

    schedule = Schedule(lesson.steps, lesson.most_steps, deadline and deadline - time.monotonic())
    witness: Tensors = {}
    if saved:
        learner.restore(saved.tensors)
        schedule.restore(notes["schedule"])
        witness = {name: one.to(device) for name, one in under("witness", saved.tensors).items()}
    step = resumed_at = schedule.steps_done
    curve = [tuple(point) for point in notes.get("curve", ())]
    averaged, reported, charted = notes.get("averaged", 0), 0.0, 0.0
    recent_loss = torch.tensor(notes.get("loss", 0.0), device=device)
    paces: deque[float] = deque(maxlen=200)
    rates, own_part = iter(schedule), slice(team.rank, None, team.size)
    size = max(lesson.batch_size, 2 * team.size)

    while True:
        began = time.monotonic()
        rate, falling = team.agree((next(rates, None), schedule.falling))
        if rate is None:
            break
        if lesson.last_fit and falling and rate <= _LAST_FIT_RATE and averaged:
            late_feed = late_feed or lesson.feed(device, held_out=_LAST_FIT_DRAWS)
        loss = learner.step((late_feed or feed).batch(step, size, own_part), step, rate)
        step += 1
        recent_loss.lerp_(loss, max(0.05, 1 / step))
        if lesson.last_fit and falling and not late_feed:
            averaged += 1
            _average_into(witness, network, averaged)
        paces.append(time.monotonic() - began)

        # Reading the loss makes a GPU wait, so it is done once a second.
        if not team.agree(time.monotonic() - reported > 1):
            continue
        reported, now_loss, validation_loss = time.monotonic(), _finite(recent_loss, lesson), None
        if schedule.progress >= charted + 1 / _CURVE_POINTS or not curve:
            charted = schedule.progress
            validation_loss = learner.check(checked) if checked and not late_feed else None
            validation_loss = validation_loss if math.isfinite(validation_loss or 0) else None
            curve.append((step, now_loss, validation_loss))
        on_progress(Progress(schedule.progress, step, now_loss, validation_loss))
        if checkpoints and team.leads and checkpoints.due():
            notes = {
                "schedule": schedule.state(),
                "seconds_left": deadline and deadline - time.monotonic(),
                "precision": precision,
                "curve": curve,
                "averaged": averaged,
                "loss": now_loss,
            }
            checkpoints.save(Saved(learner.state() | prefixed("witness", witness), notes))

    network.zero_grad()
    outcome = Outcome(
        steps=step,
        precision=precision,
        hurried=schedule.hurried,
        seconds=time.monotonic() - started,
        loss=_finite(recent_loss, lesson),
        device=device.type,
        batch_size=lesson.batch_size,
        learning_rate=lesson.learning_rate,
        curve=(*curve, (step, recent_loss.item(), None)),
        pace=statistics.median(paces or [0]),
        resumed_at=resumed_at,
    )
    return outcome, witness if late_feed else None


def result_of(network: nn.Module, outcome: Outcome, witness: Tensors | None) -> Saved:
    tensors = prefixed("network", network.state_dict()) | prefixed("witness", witness or {})
    return Saved(tensors, asdict(outcome))


def _average_into(average: Tensors, network: nn.Module, count: int) -> None:
    """Mostly the later steps. It stands in for the network as it would be with its rate at zero."""
    if count % 4 == 1:
        for name, value in network.state_dict().items():
            if name in average and value.is_floating_point():
                average[name].lerp_(value, min(1.0, 16 / (count + 12)))
            else:
                average[name] = value.clone()


def _fit(network: Fitted, lesson: Lesson) -> None:
    if lesson.task.dense:
        batch = lesson.feed().batch(0, max(2, _VOXELS_TO_FIT_ON // math.prod(lesson.window)))
        network.fit(batch["image"].numpy(), batch["target"].numpy(), lesson.seed)
    else:
        images, targets = lesson.cache.stack("image"), lesson.cache.stack("target") > 0
        network.fit(images.astype("float32"), targets.astype("float32"), lesson.seed)


def _finite(loss: torch.Tensor, lesson: Lesson) -> float:
    if not loss.isfinite():
        raise DivergedError(
            f"Member '{lesson.name}' diverged. Give it a learning_rate below "
            f"{lesson.learning_rate:g}."
        )
    return loss.item()
