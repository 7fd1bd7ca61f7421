"""Stores hold immutable versions of a bundle, and a pointer to the current one."""

import os
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from pathlib import Path

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import MANIFEST_FILE
from tumorboard.errors import TumorboardError, did_you_mean

_POINTER = "current"


def new_version() -> str:
    """Names sort by time, and runs that publish at once do not collide."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Store(ABC):
    """A kind of store implements the abstract methods and is returned by `open_store`."""

    @abstractmethod
    def check_writable(self) -> None: ...

    @abstractmethod
    def versions(self) -> list[str]:
        """The whole ones, oldest first."""

    @abstractmethod
    def current(self) -> str | None: ...

    @abstractmethod
    def _fetch(self, version: str) -> Bundle: ...

    @abstractmethod
    def _add(self, folder: Path, version: str) -> None: ...

    @abstractmethod
    def _point_to(self, version: str) -> None: ...

    def bundle(self, version: str | None = None) -> Bundle:
        if not (versions := self.versions()):
            raise TumorboardError(f"{self}: there is no model here. `tumorboard train` makes one.")
        version = version or self.current()
        if version is None:
            raise TumorboardError(
                f"{self}: no version is current. Choose one with `tumorboard models promote`."
            )
        if version not in versions:
            raise TumorboardError(
                f"{self}: there is no version '{version}'. {did_you_mean(version, versions)}"
            )
        return self._fetch(version)

    def publish(self, bundle: Bundle) -> Bundle:
        self._add(bundle.folder, bundle.manifest.version)
        return self.promote(bundle.manifest.version)

    def promote(self, version: str) -> Bundle:
        bundle = self.bundle(version)
        bundle.verify()
        self._point_to(version)
        return bundle

    def rollback(self) -> Bundle:
        """Make current the newest version that is older than the current one."""
        current = self.current() or self.bundle().manifest.version
        older = [version for version in self.versions() if version < current]
        if not older:
            raise TumorboardError(f"{self}: there is no version older than {current}.")
        return self.promote(older[-1])


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def check_writable(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            raise TumorboardError(
                f"{self}: cannot write a store here ({error.strerror}). Choose another --store."
            ) from error

    def versions(self) -> list[str]:
        return sorted(path.parent.name for path in self.root.glob(f"[!.]*/{MANIFEST_FILE}"))

    def current(self) -> str | None:
        pointer = self.root / _POINTER
        return pointer.read_text("utf-8", "replace").strip() if pointer.is_file() else None

    def _fetch(self, version: str) -> Bundle:
        return Bundle(self.root / version)

    def _add(self, folder: Path, version: str) -> None:
        incoming = self.root / f".{version}"
        try:
            # Not copy2: a store is for sharing, and scratch files are private.
            shutil.copytree(folder, incoming, copy_function=_copy_durably)
            incoming.rename(self.root / version)
        finally:
            shutil.rmtree(incoming, ignore_errors=True)

    def _point_to(self, version: str) -> None:
        draft = self.root / f".{_POINTER}-{secrets.token_hex(4)}"
        with draft.open("w", encoding="utf-8") as file:
            print(version, file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self.root / _POINTER)


def _copy_durably(source: str, destination: str) -> None:
    with Path(shutil.copyfile(source, destination)).open("rb") as file:
        os.fsync(file.fileno())


def local_path(location: str | Path) -> Path:
    if "://" in str(location):
        raise TumorboardError(f"{location}: only local paths are supported. Give a folder.")
    return Path(location).expanduser()


def open_store(location: str | Path) -> Store:
    return FolderStore(local_path(location))


def open_bundle(model: str | Path) -> Bundle:
    """A store's current version, or the one version that `model` names."""
    path = local_path(model)
    return Bundle(path) if (path / MANIFEST_FILE).exists() else open_store(model).bundle()
