"""Which series was taken for a sequence, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SeriesChoice:
    sequence: str
    series: str
    """Its number and description, or its file's name. Like a header, it is not for a log."""
    reason: str
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.sequence}: {self.series}. {self.reason}"
