"""Messages and progress: bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 30
_LOG_WIDTH = 150


class Screen:
    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        # No markup: what is shown includes users' file and class names.
        self.console = Console(
            quiet=quiet, stderr=stderr, markup=False, highlight=False, emoji=False
        )
        if not self.console.is_terminal:
            self.console.width = _LOG_WIDTH

    def say(self, text: str = "", style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)

    @contextmanager
    def counter(self, name: str) -> Iterator[Callable[[int, int | None], None]]:
        """Yields a function to call with (done, total)."""
        with self._progress() as progress:
            bar = progress.add_task(name, total=None, note="")
            yield lambda done, total: progress.update(bar, completed=done, total=total)

    def track(self, items: Iterable[Item], name: str, total: int | None = None) -> Iterator[Item]:
        with self.counter(name) as count:
            for done, item in enumerate(items, 1):
                yield item
                count(done, total)

    @contextmanager
    def bars(
        self, names: Sequence[str]
    ) -> Iterator[Callable[[Mapping[str, tuple[float, float]]], None]]:
        """Yields a function to call with each member's share done and loss."""
        last_line = time.monotonic()

        def show(states: Mapping[str, tuple[float, float]]) -> None:
            nonlocal last_line
            for name, (done, loss) in states.items():
                progress.update(bars[name], completed=done, note=f"loss {loss:.3f}")
            due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
            if states and due and not self.console.is_terminal:
                last_line = time.monotonic()
                shown = (f"{n} {done:.0%} (loss {loss:.3f})" for n, (done, loss) in states.items())
                self.say("training: " + ", ".join(shown))

        with self._progress() as progress:
            bars = {name: progress.add_task(name, total=1, note="waiting") for name in names}
            yield show

    def _progress(self) -> Progress:
        return Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=self.console.quiet or not self.console.is_terminal,
        )
