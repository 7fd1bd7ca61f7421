"""Arrays of any shape, written once and read back through a memory map."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ALIGNMENT = 8


class _Entry(NamedTuple):
    offset: int
    dtype: str
    shape: tuple[int, ...]


class Cache:
    """A list of cases, each a few named arrays. Pickling it copies the index, not the arrays."""

    def __init__(self, path: Path, index: list[dict[str, _Entry]]) -> None:
        self.path = path
        self._index = index

    @classmethod
    def write(cls, path: Path, cases: Iterable[Mapping[str, np.ndarray]]) -> "Cache":
        index = []
        with path.open("wb") as file:
            for arrays in cases:
                entries = {}
                for name, array in arrays.items():
                    entries[name] = _Entry(file.tell(), array.dtype.str, array.shape)
                    file.write(array.tobytes())
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                index.append(entries)
        return cls(path, index)

    def __len__(self) -> int:
        return len(self._index)

    def __reduce__(self) -> tuple[type["Cache"], tuple[object, ...]]:
        return Cache, (self.path, self._index)

    def subset(self, cases: Iterable[int]) -> "Cache":
        return Cache(self.path, [self._index[case] for case in cases])

    def moved_to(self, path: Path) -> "Cache":
        return Cache(path, self._index)

    def get(self, case: int, name: str) -> np.ndarray:
        offset, dtype, shape = self._index[case][name]
        return np.frombuffer(self._bytes, dtype, math.prod(shape), offset).reshape(shape)

    def stack(self, name: str) -> np.ndarray:
        """One small array of every case."""
        return np.stack([self.get(case, name) for case in range(len(self))])

    @cached_property
    def _bytes(self) -> np.ndarray:
        # Copy-on-write, because PyTorch takes no read-only array.
        return np.memmap(self.path, np.uint8, "c")
