"""What a Ray Train worker does: train networks until the queue is empty."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from tumorboard.errors import TumorboardError
from tumorboard.pipeline.courier import Courier
from tumorboard.pipeline.dispatcher import OUT_OF_MEMORY

if TYPE_CHECKING:
    import torch

    from tumorboard.training.lesson import Lesson
    from tumorboard.training.progress import Progress
    from tumorboard.training.workspace import Workspace

DIVERGED = "diverged"
_ADVICE = {
    DIVERGED: "Give it a lower learning_rate.",
    OUT_OF_MEMORY: "Give it a smaller batch_size or size.",
}
_LOST_PARTNER = re.compile("gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)
_SECONDS_TO_SAVE = 1.5


@dataclass(frozen=True)
class Unit:
    network: "torch.nn.Module"
    lesson: "Lesson"
    key: str
    workspace: "Workspace"
    courier: Courier
    checkpoint_every: float
    workers: int = 1

    def after(self, setbacks: Sequence[str]) -> "Unit":
        """Gentler for each time that it diverged, and smaller for each time that memory ran out."""
        lesson = replace(
            self.lesson,
            learning_rate=self.lesson.learning_rate / 5 ** setbacks.count(DIVERGED),
            batch_size=max(2, self.lesson.batch_size // 2 ** setbacks.count(OUT_OF_MEMORY)),
        )
        return replace(self, lesson=lesson)


def work(config: dict[str, Any]) -> None:
    # Imported before a network is taken, so that the seconds it needs are not that network's.
    import torch._dynamo  # noqa: F401  (the optimiser imports it)

    from tumorboard.training.team import Team

    dispatcher, run, team = config["dispatcher"], config["run"], Team()
    node = ray.get_runtime_context().get_node_id()

    def next_turn() -> Any:
        turn = ray.get(dispatcher.take.remote(run, node)) if team.leads else None
        return ray.cloudpickle.loads(team.agree(ray.cloudpickle.dumps(turn)))

    with ExitStack() as copies:
        files: dict[Path, Path] = {}
        while turn := next_turn():
            try:
                started, unit = time.monotonic(), ray.get(turn.unit).after(turn.setbacks)
                unit.workspace.check_reachable(ray.util.get_node_ip_address())
                if (path := unit.lesson.cache.path) not in files:
                    files[path] = copies.enter_context(unit.courier.scratch_file(path))
                unit = replace(unit, lesson=unit.lesson.reading(files[path]))
                left = turn.seconds and turn.seconds - (time.monotonic() - started)
                report = partial(dispatcher.report.remote, turn.name)
                train_unit(unit, left, config["threads"], report, turn.setbacks)
            except Exception as error:
                if kind := setback_of(error):
                    ray.get(dispatcher.set_back.remote(run, kind, _ADVICE[kind]))
                elif team.size == 1 or not _LOST_PARTNER.search(str(error)):
                    ray.get(dispatcher.fail.remote(explain_failure(turn.name, error)))
                    return
                if team.size > 1:
                    raise  # the others may be waiting for this one's gradients
            else:
                if team.leads:
                    ray.get(dispatcher.finish.remote(run))


def setback_of(error: Exception) -> str | None:
    """What went wrong, if another try with other settings might succeed."""
    from tumorboard.training.loop import DivergedError

    if isinstance(error, DivergedError):
        return DIVERGED
    words = ("out of memory", "can't allocate memory", "could not create a primitive")
    short = isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)
    return OUT_OF_MEMORY if short else None


def explain_failure(name: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or name}: {error.strerror or error}"
    known = isinstance(error, TumorboardError)
    return str(error) if known else f"Member '{name}' failed in training: {error}"


def train_unit(
    unit: Unit,
    seconds: float | None,
    threads: int,
    on_progress: Callable[["Progress"], None],
    setbacks: Sequence[str] = (),
) -> None:
    """The result goes to the workspace."""
    import torch

    from tumorboard.training.loop import result_of, train_network
    from tumorboard.training.team import Team

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    lesson = unit.lesson
    # A try with other settings must not go on from this one's checkpoint.
    attempt = f"{lesson.batch_size}-{lesson.learning_rate:g}"
    checkpoints = unit.workspace.checkpoints(unit.key, attempt, unit.checkpoint_every)
    seconds = seconds and seconds - _SECONDS_TO_SAVE
    outcome, witness = train_network(
        unit.network, lesson, _device(len(lesson.window)), seconds, on_progress, checkpoints
    )
    if Team().leads:
        outcome = replace(outcome, setbacks=tuple(setbacks))
        unit.workspace.finish(unit.key, result_of(unit.network, outcome, witness))


def _device(dimensions: int) -> "torch.device":
    import torch

    if ray.get_gpu_ids() and torch.cuda.is_available():
        from ray.air._internal.torch_utils import get_devices

        torch.backends.cudnn.benchmark = True
        torch.cuda.set_device(device := get_devices()[0])
        return device
    # Apple's GPU lacks operations that volumes need.
    return torch.device("mps" if dimensions == 2 and torch.backends.mps.is_available() else "cpu")
