"""Bringing the driver's files to nodes that share no disk with it, through Ray itself.

Scans never pass through the store, which other people may be able to read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from tumorboard.folders import HOST, SCRATCH, cache_entry, cache_folder, exclusively, trim_cache
from tumorboard.pipeline.cluster import beside_the_driver, is_private
from tumorboard.storage.folder import replacing

_CHUNK_BYTES = 32 * 2**20


class _Counter:
    def __init__(self, offered: set[Path]) -> None:
        self._offered = offered

    def read(self, path: Path, offset: int) -> bytes:
        if path not in self._offered:
            raise FileNotFoundError(path)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


@dataclass(frozen=True)
class Courier:
    counter: Any
    """None where every worker is on the driver's machine."""

    def copy(self, path: Path, target: Path) -> None:
        with replacing(target, durable=False) as draft, draft.open("wb") as file:
            while chunk := ray.get(self.counter.read.remote(path, file.tell())):
                file.write(chunk)

    @contextmanager
    def scratch_file(self, path: Path) -> Iterator[Path]:
        """A file of the driver's scratch. A node's workers share a copy; the last removes it."""
        if self.counter is None or (path.is_relative_to(cache_folder()) and path.exists()):
            yield path
            return
        try:
            with cache_entry(SCRATCH, f"{HOST}-copy-{path.parent.name}") as entry:
                with exclusively(entry):
                    if not (entry / path.name).exists():
                        self.copy(path, entry / path.name)
                yield entry / path.name
        finally:
            trim_cache()


@contextmanager
def courier_for(files: Iterable[Path]) -> Iterator[Courier]:
    if is_private():
        yield Courier(None)
        return
    counter: Any = ray.remote(_Counter).options(**beside_the_driver()).remote(set(files))
    try:
        yield Courier(counter)
    finally:
        ray.kill(counter)
