"""The tasks. A new one subclasses `Task` and is listed here."""

from typing import Annotated

from pydantic import Field

from tumorboard.tasks.classification import Classification
from tumorboard.tasks.segmentation import Segmentation
from tumorboard.tasks.task import Findings, Scores, Task

AnyTask = Annotated[Classification | Segmentation, Field(discriminator="name")]
TASKS: dict[str, type[Task]] = {"classify": Classification, "segment": Segmentation}

__all__ = ["TASKS", "AnyTask", "Findings", "Scores", "Task"]
