"""Keeping one scan's exception from the scans beside it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def attempt(work: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return work(item)
    except Exception as error:
        return error


def attempt_batch(
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result | Exception]:
    """If the batch fails, each item is tried alone, so that only those at fault fail."""
    if not isinstance(results := attempt(work, items), Exception):
        return list(results)
    if len(items) == 1:
        return [results]
    return [attempt_batch(work, [item])[0] for item in items]
