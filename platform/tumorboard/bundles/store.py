"""Stores hold immutable versions of a bundle, and a pointer to the current one."""

import secrets
import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tumorboard.bundles.bundle import Bundle, check_listing, parse_manifest
from tumorboard.bundles.manifest import MANIFEST_FILE, Manifest
from tumorboard.errors import StorageError, TumorboardError, did_you_mean
from tumorboard.folders import cache_entry, exclusively, trim_cache
from tumorboard.storage import Folder, Place, open_place
from tumorboard.storage.mirror import entry_name, is_safe_name

_POINTER = "current"


def new_version() -> str:
    """Names sort by time, and runs that publish at once do not collide."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class Store:
    place: Place

    def __str__(self) -> str:
        return str(self.place)

    def versions(self) -> list[str]:
        """Those whose publication finished, oldest first."""
        names = (name for name in self.place.folders() if not name.startswith("."))
        return sorted(n for n in names if self.place.read(f"{n}/{MANIFEST_FILE}") is not None)

    def current(self) -> str | None:
        return (self.place.read(_POINTER) or b"").decode(errors="replace").strip() or None

    def manifest(self, version: str) -> Manifest:
        """Refuses a version with damage that its manifest or the list of its files shows."""
        place = self.place / version
        manifest = parse_manifest(place.read(MANIFEST_FILE), place)
        check_listing(manifest, place)
        return manifest

    def bundle(self, version: str | None = None) -> Bundle:
        version = version or self.current()
        if version and "/" not in version and (found := fetch_bundle(self.place / version)):
            return found
        if not (versions := self.versions()):
            raise TumorboardError(f"{self}: there is no model here. `tumorboard train` makes one.")
        if version is None:
            raise TumorboardError(
                f"{self}: no version is current. Choose one with `tumorboard models promote`."
            )
        raise TumorboardError(
            f"{self}: there is no version '{version}'. {did_you_mean(version, versions)}"
        )

    def publish(self, bundle: Bundle) -> Bundle:
        """The manifest goes last, and the pointer moves once the stored copy has been checked."""
        place = self.place / bundle.manifest.version
        try:
            place.upload({name: bundle.folder / name for name in bundle.manifest.checksums})
            place.upload({MANIFEST_FILE: bundle.folder / MANIFEST_FILE})
        except BaseException:
            with suppress(StorageError):
                place.remove()
            raise
        return self.promote(bundle.manifest.version)

    def promote(self, version: str) -> Bundle:
        bundle = self.bundle(version)
        bundle.verify()
        # From S3, that was this node's copy, which may outlive a stored file.
        check_listing(bundle.manifest, self.place / version)
        self.place.write(_POINTER, f"{version}\n".encode())
        return bundle

    def rollback(self) -> Bundle:
        """Make current the newest version that is older than the current one."""
        current = self.current() or self.bundle().manifest.version
        older = [version for version in self.versions() if version < current]
        if not older:
            raise TumorboardError(f"{self}: there is no version older than {current}.")
        return self.promote(older[-1])


def fetch_bundle(place: Place) -> Bundle | None:
    """The bundle here, if there is one. From S3 it is copied once to this node's cache."""
    if (content := place.read(MANIFEST_FILE)) is None:
        return None
    if isinstance(place, Folder):
        return Bundle(place.path)
    manifest = parse_manifest(content, place)
    with ExitStack() as held:
        entry = held.enter_context(cache_entry("bundles", entry_name(place)))
        with exclusively(entry):
            Folder(entry).write(MANIFEST_FILE, content)
            bundle = Bundle(entry, shown_as=str(place), draft=manifest)
            if wanted := bundle.faulty_files():
                stored = filter(is_safe_name, place.files().keys() & wanted)
                place.download({name: entry / name for name in stored})
                trim_cache()
        weakref.finalize(bundle, held.pop_all().close)
    return bundle


def open_store(location: str | Path) -> Store:
    return Store(open_place(location))


def open_bundle(model: str | Path) -> Bundle:
    """A store's current version, or the one version that `model` names."""
    place = open_place(model)
    return fetch_bundle(place) or Store(place).bundle()
