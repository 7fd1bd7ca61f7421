"""What each task puts in the report and in the table of cases."""

from collections.abc import Callable
from typing import Any

from tumorboard.tasks.reporting.classes import ClassReporter
from tumorboard.tasks.reporting.masks import MaskReporter
from tumorboard.tasks.reporting.reporter import Reporter
from tumorboard.tasks.task import Task

_REPORTERS: dict[str, Callable[[Any], Reporter[Any]]] = {
    "classify": ClassReporter,
    "segment": MaskReporter,
}


def reporter_of(task: Task) -> Reporter[Task]:
    return _REPORTERS[task.name](task)
