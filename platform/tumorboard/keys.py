"""Names for stored work: a hash of everything that decided it, so stale work is never reused."""

import hashlib
from functools import cache
from pathlib import Path


def key_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


@cache
def source_key(*packages: str) -> str:
    """Of the code in these packages of Tumorboard's."""
    root = Path(__file__).parent
    files = sorted(file for name in packages for file in (root / name).rglob("*.py"))
    return key_of(*(file.read_bytes() for file in files))
