"""How the names of classes, split parts and paths are compared."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from tumorboard.datasets.case import SplitPart

_PARTS: dict[SplitPart, str] = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev",
    "test": "test|testing|holdout",
}


def part_named(name: str) -> SplitPart | None:
    """The part of a split that a folder, file or cell names, as in `Training` or `test_set`."""
    for part, spellings in _PARTS.items():
        if re.fullmatch(rf"({spellings})([ _-]?(set|data))?", name.strip().casefold()):
            return part
    return None


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter; other systems store one character."""
    return unicodedata.normalize("NFC", text)


def as_posix(path: str) -> str:
    return composed(path).replace("\\", "/").removeprefix("./").rstrip("/")


def class_spellings(deciding: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Maps each label as typed to its class's commonest spelling.

    `others` (the test labels) count only for classes that `deciding` lacks.
    """
    chosen: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for labels in (deciding, others):
        typed = Counter(labels)
        tidy = {label: " ".join(composed(label).split()) for label in typed}
        votes: Counter[str] = Counter()
        for label, count in typed.items():
            votes[tidy[label]] += count
        # Reversed, so that a tie goes to lower case.
        for spelling in sorted(votes, key=lambda s: (votes[s], s), reverse=True):
            chosen.setdefault(spelling.casefold(), spelling)
        spellings |= {label: chosen[tidy[label].casefold()] for label in typed}
    return spellings
