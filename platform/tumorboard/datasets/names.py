"""How the names of classes, split parts and paths are compared."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from tumorboard.datasets.case import SplitPart

PARTS: tuple[SplitPart, ...] = ("train", "validation", "test")
"""A case that is put in two parts stays in the earlier."""

_PART_NAMES: dict[SplitPart, str] = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev",
    "test": "test|testing|holdout",
}
_HEALTHY = re.compile(r"0|no|none|neg|(no|non)[\W_]*tumou?r.*|(normal|healthy|negative).*")


def part_named(name: str) -> SplitPart | None:
    """The part of a split that a folder, file or cell names, as in `Training` or `test_set`."""
    for part, spellings in _PART_NAMES.items():
        if re.fullmatch(rf"({spellings})([ _-]?(set|data))?", class_key(name)):
            return part
    return None


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter; other systems store one character."""
    return unicodedata.normalize("NFC", text)


def as_posix(path: str) -> str:
    return composed(path).replace("\\", "/").removeprefix("./").rstrip("/")


def class_key(label: str) -> str:
    """The same for `No tumor`, `no_tumor.` and full-width letters; `T1C+` is not `T1C`."""
    text = unicodedata.normalize("NFKC", label).casefold()
    text = " ".join("".join(c for c in text if unicodedata.category(c) != "Cf").split())
    text = text.lstrip("_ ").rstrip("_ .,;:\N{IDEOGRAPHIC FULL STOP}") or text
    # Two letters must come first, or `type I I` would be `type II`.
    text = re.sub(r"(?<=[^\W\d_]{2})[ _-]+(?=[^\W\d_]{2})", "", text).replace("_", " ")
    # A column of numbers may be saved as 1.0 or 1.00E+00.
    return re.sub(r"(?<=\d)(\.0{1,2}|(\.0+)?e\+00)$", "", text)


def is_healthy(label: str | None) -> bool:
    return label is not None and bool(_HEALTHY.fullmatch(class_key(label)))


def class_spellings(deciding: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Maps each label as typed to its class's commonest plain spelling.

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
        for spelling in sorted(votes, key=lambda s: (_is_plain(s), votes[s], s), reverse=True):
            chosen.setdefault(class_key(spelling), spelling)
        spellings |= {label: chosen[class_key(label)] for label in typed}
    return spellings


def _is_plain(spelling: str) -> bool:
    ordinary = spelling.isprintable() and unicodedata.is_normalized("NFKC", spelling)
    return ordinary and spelling[-1:].isalnum() and not spelling.endswith(".0")
