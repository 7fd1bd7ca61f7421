"""What a Ray Train worker does: train and export members until the queue is empty."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from tumorboard.errors import TumorboardError

if TYPE_CHECKING:
    from torch import nn

    from tumorboard.training.lesson import Lesson, Outcome


@dataclass(frozen=True)
class Unit:
    network: "nn.Module"
    lesson: "Lesson"
    folder: Path
    threads: int
    export_seconds: float


def work(config: dict[str, Any]) -> None:
    # Imported before a member is taken, so that the seconds it needs are not that member's.
    import torch._dynamo  # noqa: F401  (the optimiser imports it)

    dispatcher = config["dispatcher"]
    while taken := ray.get(dispatcher.take.remote()):
        name, unit, seconds = taken
        try:
            started, fetched = time.monotonic(), ray.get(unit)
            left = seconds and seconds - (time.monotonic() - started)
            result = train_unit(fetched, left, partial(dispatcher.report.remote, name))
        except Exception as error:
            ray.get(dispatcher.fail.remote(explain_failure(name, error)))
            return
        ray.get(dispatcher.finish.remote(name, result[0].loss, result))


def explain_failure(name: str, error: Exception) -> str:
    known = isinstance(error, TumorboardError)
    return str(error) if known else f"Member '{name}' failed in training: {error}"


def train_unit(
    unit: Unit, seconds: float | None, on_step: Callable[[float, float], None]
) -> tuple["Outcome", float]:
    import torch

    from tumorboard.training.export import export_member
    from tumorboard.training.loop import train_network

    started = time.monotonic()
    if not unit.lesson.cache.path.exists():
        raise TumorboardError(
            f"A worker cannot see {unit.lesson.cache.path.parent}. "
            "Set TUMORBOARD_HOME to a folder that all nodes share."
        )
    torch.set_num_threads(unit.threads)
    torch.set_flush_denormal(True)
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    if seconds is not None:
        seconds -= unit.export_seconds + time.monotonic() - started
    outcome = train_network(unit.network, unit.lesson, device, seconds, on_step)
    gap = export_member(unit.lesson.name, unit.network, unit.lesson.examples(), unit.folder)
    return outcome, gap
