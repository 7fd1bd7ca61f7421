"""The errors that users see: a message with the cause and the fix, never a traceback."""

import difflib
from collections.abc import Iterable


class TumorboardError(Exception):
    """Something the user can put right."""


class ScanError(TumorboardError):
    """A file that cannot be used as a scan or a mask."""


class LimitError(ScanError):
    """Input past a stated limit."""


class StorageError(TumorboardError):
    """A store or a bucket that cannot be reached."""


def did_you_mean(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or the first few when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lower_case, n=1, cutoff=0.5):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    names = sorted(by_lower_case.values())
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
