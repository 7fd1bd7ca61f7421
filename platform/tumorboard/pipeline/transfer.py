"""Moving files between the driver and nodes that share no disk with it, through Ray itself.

Scans and predictions never pass through the store, which other people may be able to read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from tumorboard.folders import cache_entry, cache_folder, exclusively, scratch_folder, trim_cache
from tumorboard.pipeline.cluster import beside_the_driver, is_private
from tumorboard.scans.companions import companions
from tumorboard.storage.folder import listing_of, path_under, replacing

_CHUNK_BYTES = 32 * 2**20


class _DriverFiles:
    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)

    def write(self, path: Path, offset: int, chunk: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(chunk)

    def names_in(self, folder: Path) -> list[Path]:
        return [file.relative_to(folder) for file in folder.rglob("[!.]*") if file.is_file()]

    def describe(self, file: Path) -> tuple[str | None, list[Path]]:
        """Its size and time, and the files to copy with it. None if it cannot be read."""
        try:
            with file.open("rb"):
                return listing_of(file).tag, [file, *companions(file)]
        except OSError:
            return None, []


@dataclass(frozen=True)
class Transfer:
    """Paths are the driver's. With no `server`, every worker is on the driver's machine."""

    server: Any
    driver_node: str
    driver_cache: Path

    def download(self, path: Path, target: Path) -> None:
        with replacing(target, durable=False) as draft, draft.open("wb") as file:
            while chunk := ray.get(self.server.read.remote(path, file.tell())):
                file.write(chunk)

    def locate(self, scratch: Path, file: Path) -> Path:
        """The file itself if this node sees the same one, and else a copy under `scratch`."""
        if self._is_local:
            return file
        tag, files = ray.get(self.server.describe.remote(file))
        # Another machine's cache may be emptied at any time.
        shared = not file.is_relative_to(self.driver_cache) and file.exists()
        if not tag or (shared and listing_of(file).tag == tag):
            return file
        for one in files:
            if not (target := path_under(scratch, one)).exists():
                self.download(one, target)
        return path_under(scratch, file)

    @contextmanager
    def mirrored(self, folder: Path, kind: str, key: str = "") -> Iterator[Path]:
        """A node keeps one copy, in its cache. The `key`, or the name, stands for the content."""
        if self._is_local:
            yield folder
            return
        with cache_entry(kind, key or folder.name) as entry:
            with exclusively(entry):
                for name in ray.get(self.server.names_in.remote(folder)):
                    if not (entry / name).exists():
                        self.download(folder / name, entry / name)
                        trim_cache()
            yield entry

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """Yields a file to write, which then becomes the driver's `target`."""
        if self._is_local:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield target
            return
        with scratch_folder() as scratch:
            yield scratch / target.name
            with (scratch / target.name).open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    ray.get(self.server.write.remote(target, file.tell() - len(chunk), chunk))

    @property
    def _is_local(self) -> bool:
        return self.server is None or ray.get_runtime_context().get_node_id() == self.driver_node


@contextmanager
def file_transfer() -> Iterator[Transfer]:
    node = ray.get_runtime_context().get_node_id()
    if is_private():
        yield Transfer(None, node, cache_folder())
        return
    server: Any = (
        ray.remote(_DriverFiles).options(**beside_the_driver(), max_concurrency=8).remote()
    )
    try:
        yield Transfer(server, node, cache_folder())
    finally:
        ray.kill(server)
