"""A file that cannot be used, with the cause and the fix."""

from dataclasses import dataclass
from typing import Literal, Self

from tumorboard.errors import TumorboardError

ProblemKind = Literal[
    "unreadable",
    "blank",
    "missing_file",
    "missing_mask",
    "missing_image",
    "missing_label",
    "bad_mask",
    "bad_row",
    "ambiguous",
    "dimensions",
    "channels",
    "sequences",
    "labels",
    "undrawn_slices",
    "patient",
]


@dataclass(frozen=True, order=True)
class DataProblem:
    file: str
    kind: ProblemKind
    cause: str
    fix: str

    @classmethod
    def from_error(cls, file: str, kind: ProblemKind, error: TumorboardError) -> Self:
        """Takes apart a reader's message, which has the form "<name>: <cause>. <fix>."."""
        message = str(error)
        name, colon, rest = message.partition(": ")
        if colon and name and (file.endswith(name) or name.endswith(file)):
            message = rest
        cause, stop, fix = message.rpartition(". ")
        if not stop:
            cause, fix = message, "Replace or remove the file."
        return cls(file, kind, cause.rstrip("."), fix)

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}. {self.fix}"
