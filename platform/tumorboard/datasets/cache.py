"""Arrays of any shape, written once to files and read back a case at a time.

A shard is one such file: the arrays, then a JSON index, then the index's offset in 8 bytes.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

_ALIGNMENT = 8
_FEWEST_VALUES_TO_MAP = 2**20

Arrays = Mapping[str, np.ndarray]


class StoredArray(NamedTuple):
    shard: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


def write_shard(path: Path, cases: Iterable[tuple[str, Arrays]]) -> None:
    index: dict[str, dict[str, object]] = {}
    with path.open("wb") as file:
        for key, arrays in cases:
            index[key] = {}
            for name, array in arrays.items():
                index[key][name] = (file.tell(), array.dtype.str, array.shape)
                file.write(array.tobytes())
                file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(json.dumps(index).encode() + file.tell().to_bytes(8))


def read_shard(path: Path) -> dict[str, dict[str, StoredArray]]:
    """By each case's key, where its arrays are."""
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        file.seek(int.from_bytes(file.read()))
        index = json.loads(file.read()[:-8])
    return {
        key: {
            name: StoredArray(path, at, kind, tuple(shape))
            for name, (at, kind, shape) in own.items()
        }
        for key, own in index.items()
    }


@dataclass(frozen=True, eq=False, repr=False)
class Cache:
    """A list of cases, each a few named arrays. Pickling it copies the index, not the arrays."""

    index: Sequence[Mapping[str, StoredArray]]
    copies: Mapping[Path, Path] = field(default_factory=dict)
    """Where this machine has the shards, if not where they were written."""

    @classmethod
    def write(cls, path: Path, cases: Iterable[Arrays]) -> "Cache":
        write_shard(path, ((str(number), arrays) for number, arrays in enumerate(cases)))
        return cls(list(read_shard(path).values()))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def shards(self) -> set[Path]:
        return {entry.shard for case in self.index for entry in case.values()}

    def subset(self, cases: Iterable[int]) -> "Cache":
        return replace(self, index=[self.index[case] for case in cases])

    def shape(self, case: int, name: str) -> tuple[int, ...]:
        return self.index[case][name].shape

    def get(self, case: int, name: str) -> np.ndarray:
        shard, offset, dtype, shape = self.index[case][name]
        file, count = self.copies.get(shard, shard), math.prod(shape)
        if count < _FEWEST_VALUES_TO_MAP:
            return np.fromfile(file, dtype, count, offset=offset).reshape(shape)
        # Mapped, so that a patch reads only its own pages; copy-on-write, as PyTorch needs.
        return np.asarray(np.memmap(file, dtype, "c", offset, shape))

    def stack(self, name: str) -> np.ndarray:
        """One small array of every case."""
        return np.stack([self.get(case, name) for case in range(len(self))])
