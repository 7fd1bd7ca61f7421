"""Learning curves for TensorBoard, written by the driver while members train."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tumorboard.training.progress import Progress


@contextmanager
def tensorboard_log(folder: str | None) -> Iterator[Callable[[Mapping[str, "Progress"]], None]]:
    """Yields a function to call with each member's progress. With no folder it does nothing."""
    writers: dict[str, Any] = {}
    logged: dict[str, int] = {}

    def log(states: Mapping[str, "Progress"]) -> None:
        for name, state in states.items():
            if folder and logged.get(name) != state.step:
                from tensorboardX import SummaryWriter

                if name not in writers:
                    writer = SummaryWriter(str(Path(folder).expanduser() / name), flush_secs=10)
                    writers[name] = stack.enter_context(writer)
                logged[name] = state.step
                writers[name].add_scalar("loss/training", state.loss, state.step)
                if state.validation_loss is not None:
                    writers[name].add_scalar("loss/validation", state.validation_loss, state.step)

    with ExitStack() as stack:
        yield log
