"""What a replica holds for each version of the model that it may be asked about."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.store import Store, fetch_bundle
from tumorboard.errors import TumorboardError
from tumorboard.storage import Storage

Part = TypeVar("Part")
_KEPT = 2


@dataclass(frozen=True)
class Model:
    """A store, whose current version is followed, or one version."""

    storage: Storage
    pinned: str | None
    dimensions: int
    """Of the scans that it took at the start, which decides how cores are shared."""

    @classmethod
    def at(cls, storage: Storage) -> "Model":
        found = fetch_bundle(storage)
        model = cls(storage.absolute(), found.manifest.version if found else None, 0)
        panel = (found or model.bundle()).manifest.panels[0]
        return replace(model, dimensions=panel.preprocessing.dimensions)

    def current(self) -> str | None:
        return self.pinned or Store(self.storage).current()

    def bundle(self, version: str | None = None) -> Bundle:
        if not self.pinned:
            return Store(self.storage).bundle(version)
        if found := fetch_bundle(self.storage):
            return found
        raise TumorboardError(f"{self.storage}: the bundle is gone.")


class Versions(Generic[Part]):
    """The one before the newest is kept for the requests that are still under way."""

    def __init__(self, model: Model, load: Callable[[Bundle], Part]) -> None:
        self._model, self._load = model, load
        self._loaded: dict[str, Part] = {}
        self._used: str | None = None
        self._lock = threading.Lock()

    def __getitem__(self, version: str) -> Part:
        self._used = version
        part = self._loaded.get(version)
        return self.load(version) if part is None else part

    def load(self, version: str) -> Part:
        with self._lock:
            if version not in self._loaded:
                part = self._load(self._model.bundle(version))
                kept = sorted(self._loaded, key=lambda name: name == self._used)[1 - _KEPT :]
                self._loaded = {name: self._loaded[name] for name in kept} | {version: part}
            return self._loaded[version]

    def preload(self) -> None:
        """If the current version is damaged, the replica must still start, to serve the old one."""
        with suppress(TumorboardError):
            self.load(self._model.current() or "")
