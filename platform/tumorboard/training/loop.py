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

from tumorboard.members.fitted import Fitted
from tumorboard.training.checkpoints import Checkpoint, Checkpointer, Tensors, prefixed
from tumorboard.training.config import Outcome, TrainConfig
from tumorboard.training.distributed import ProcessGroup
from tumorboard.training.failures import DIVERGED, TrainingError
from tumorboard.training.progress import Progress
from tumorboard.training.schedule import Schedule
from tumorboard.training.trainer import Trainer, device_name, move_to

TimeLeft = Callable[[], float]
"""The seconds that are left for a network. They grow if more workers arrive."""

_VOXELS_TO_FIT_ON = 4_000_000
_LAST_FIT_RATE = 0.45
# Held-out cases come late, so they are drawn more often to catch up.
_LAST_FIT_DRAWS = 2
_CURVE_POINTS = 25
_CHECKED_BATCHES = 3
_FEWEST_STEPS = 10
_STEPS_TO_TIME = 20
_SECONDS_WORTH_COMPILING = 900


def train_network(
    network: nn.Module,
    config: TrainConfig,
    device: torch.device,
    time_left: TimeLeft = lambda: math.inf,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    checkpointer: Checkpointer | None = None,
) -> Checkpoint:
    """Trains in place. The result has the weights, and the `Outcome` as its notes."""
    started = time.monotonic()
    for part in network.modules():
        if isinstance(part, Fitted):
            _fit(part, config)
            outcome = Outcome(1, "float32", False, time.monotonic() - started, 0, "cpu", 2, 1)
            return Checkpoint(prefixed("network", network.state_dict()), asdict(outcome))
    config, group = replace(config, window=config.patch or config.window), ProcessGroup()
    saved = group.broadcast(checkpointer.load() if checkpointer and group.is_first else None)
    notes: dict[str, Any] = saved.notes if saved else {}
    trainer = Trainer(move_to(network, device), config, device, group)
    checked = []
    if config.held_out and group.is_first:
        held_out = config.loader(training=0, held_out=1)
        drawn = (held_out.batch(number, config.batch_size) for number in range(_CHECKED_BATCHES))
        checked = [{name: one.to(device) for name, one in batch.items()} for batch in drawn]
    loader = config.loader(device)

    schedule = Schedule(config.steps, config.most_steps, time_left())
    out_of_fold: Tensors = {}
    if saved:
        trainer.restore(saved)
        schedule.restore(notes["schedule"])
        out_of_fold = {name: one.to(device) for name, one in saved.under("out_of_fold").items()}
    step = resumed_at = schedule.steps_done
    curve = [tuple(point) for point in notes.get("curve", ())]
    averaged, reported, charted, in_last_fit = notes.get("averaged", 0), 0.0, 0.0, False
    recent_loss = torch.tensor(notes.get("loss", 0.0), device=device)
    paces: deque[float] = deque(maxlen=200)
    rates, batches = iter(schedule), loader.batches(step, config.batch_size, group.own_part)

    while True:
        began = time.monotonic()
        rate, falling = group.broadcast((next(rates, None), schedule.falling))
        if rate is None:
            break
        if config.last_fit and falling and rate <= _LAST_FIT_RATE and averaged and not in_last_fit:
            loader, in_last_fit = config.loader(device, held_out=_LAST_FIT_DRAWS), True
            batches = loader.batches(step, config.batch_size, group.own_part)
        loss = trainer.step(next(batches), step, rate)
        step += 1
        recent_loss.lerp_(loss, max(0.05, 1 / step))
        if config.last_fit and falling and not in_last_fit:
            averaged += 1
            _average_into(out_of_fold, network, averaged)
        paces.append(time.monotonic() - began)
        if step == resumed_at + _STEPS_TO_TIME and device.type == "cuda":
            ahead = schedule.seconds_ahead(statistics.median(paces))
            if group.broadcast(ahead > _SECONDS_WORTH_COMPILING):
                trainer.compile()

        # Reading the loss makes a GPU wait, so it is done once a second.
        if not group.broadcast(time.monotonic() - reported > 1):
            continue
        reported, now_loss, validation_loss = time.monotonic(), _finite(recent_loss), None
        if not falling:
            schedule.extend(time_left())
        if schedule.progress >= charted + 1 / _CURVE_POINTS or not curve:
            charted = schedule.progress
            validation_loss = trainer.check(checked) if checked and not in_last_fit else None
            validation_loss = validation_loss if math.isfinite(validation_loss or 0) else None
            curve.append((step, now_loss, validation_loss))
        on_progress(Progress(schedule.progress, step, now_loss, validation_loss))
        if checkpointer and group.is_first and step >= _FEWEST_STEPS and checkpointer.due():
            notes = {
                "schedule": schedule.state(),
                "curve": curve,
                "averaged": averaged,
                "loss": now_loss,
            }
            tensors = trainer.state() | prefixed("out_of_fold", out_of_fold)
            checkpointer.save(Checkpoint(tensors, notes))

    if step < min(config.steps or config.most_steps, _FEWEST_STEPS):
        raise TrainingError(f"had time for only {step} step(s). Give a longer time limit.")
    network.zero_grad()
    outcome = Outcome(
        steps=step,
        precision=config.precision or "float32",
        hurried=schedule.hurried,
        seconds=time.monotonic() - started,
        loss=_finite(recent_loss),
        device=device_name(device),
        batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        curve=(*curve, (step, recent_loss.item(), None)),
        pace=statistics.median(paces or [0]),
        resumed_at=resumed_at,
    )
    tensors = prefixed("network", {name: one.clone() for name, one in network.state_dict().items()})
    tensors |= prefixed("out_of_fold", out_of_fold if in_last_fit else {})
    return Checkpoint(tensors, asdict(outcome))


def _average_into(average: Tensors, network: nn.Module, count: int) -> None:
    """Mostly the later steps. It stands in for the network as it would be with its rate at zero."""
    if count % 4 == 1:
        for name, value in network.state_dict().items():
            if name in average and value.is_floating_point():
                average[name].lerp_(value, min(1.0, 16 / (count + 12)))
            else:
                average[name] = value.clone()


def _fit(network: Fitted, config: TrainConfig) -> None:
    """On every training case where each has one row of targets, and else on a sample of voxels."""
    if config.cache.shape(0, "target")[1:]:
        batch = config.loader().batch(0, max(2, _VOXELS_TO_FIT_ON // math.prod(config.window)))
        network.fit(
            batch["image"].numpy(),
            batch["target"][:, : len(config.task.outputs)].numpy(),
            config.seed,
        )
    else:
        images, targets = config.cache.stack("image"), config.cache.stack("target") > 0
        network.fit(images.astype("float32"), targets.astype("float32"), config.seed)


def _finite(loss: torch.Tensor) -> float:
    if not loss.isfinite():
        raise TrainingError(DIVERGED)
    return loss.item()
