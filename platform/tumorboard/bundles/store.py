"""Stores hold immutable versions of a bundle, and a pointer to the current one."""

import secrets
import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tumorboard.bundles.bundle import Bundle, check_listing, checksum, parse_manifest
from tumorboard.bundles.manifest import MANIFEST_FILE, Manifest
from tumorboard.bundles.model_file import unpack_model_file
from tumorboard.errors import StorageError, TumorboardError, did_you_mean
from tumorboard.folders import cache_entry, exclusively, scratch_folder, trim_cache
from tumorboard.keys import key_of
from tumorboard.storage import Folder, Listed, Storage, open_storage
from tumorboard.storage.mirror import is_safe_name

_POINTER = "current"


def new_version() -> str:
    """Names sort by time, and runs that publish at once do not collide."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class Store:
    storage: Storage

    def __str__(self) -> str:
        return str(self.storage)

    def versions(self) -> list[str]:
        """Those whose publication finished, oldest first."""
        names = (name for name in self.storage.folders() if not name.startswith("."))
        return sorted(n for n in names if self.storage.read(f"{n}/{MANIFEST_FILE}") is not None)

    def current(self) -> str | None:
        return (self.storage.read(_POINTER) or b"").decode(errors="replace").strip() or None

    def manifest(self, version: str) -> Manifest:
        """Refuses a version with damage that its manifest or the list of its files shows."""
        storage = self.storage / version
        manifest = parse_manifest(storage.read(MANIFEST_FILE), storage)
        check_listing(manifest, storage)
        return manifest

    def bundle(self, version: str | None = None) -> Bundle:
        version = version or self.current()
        if version and "/" not in version and (found := fetch_bundle(self.storage / version)):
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
        storage = self.storage / bundle.manifest.version
        try:
            storage.upload({name: bundle.folder / name for name in bundle.manifest.checksums})
            storage.upload({MANIFEST_FILE: bundle.folder / MANIFEST_FILE})
        except BaseException:
            with suppress(StorageError):
                storage.remove()
            raise
        return self.promote(bundle.manifest.version)

    def promote(self, version: str) -> Bundle:
        bundle = self.bundle(version)
        bundle.verify()
        # From S3, that was this node's copy, which may outlive a stored file.
        check_listing(bundle.manifest, self.storage / version)
        self.storage.write(_POINTER, f"{version}\n".encode())
        return bundle

    def rollback(self) -> Bundle:
        """Make current the newest version that is older than the current one."""
        current = self.current() or self.bundle().manifest.version
        older = [version for version in self.versions() if version < current]
        if not older:
            raise TumorboardError(f"{self}: there is no version older than {current}.")
        return self.promote(older[-1])


def fetch_bundle(storage: Storage) -> Bundle | None:
    """The bundle here, if there is one. From S3 it is copied once to this node's cache."""
    if (content := storage.read(MANIFEST_FILE)) is None:
        listed = _as_file(storage)
        return listed and _fetch_model_file(storage, listed)
    if isinstance(storage, Folder):
        return Bundle(storage.path)
    manifest = parse_manifest(content, storage)
    with ExitStack() as held:
        entry = held.enter_context(cache_entry("bundles", key_of(str(storage))))
        with exclusively(entry):
            Folder(entry).write(MANIFEST_FILE, content)
            bundle = Bundle(entry, shown_as=str(storage), draft=manifest)
            if wanted := bundle.faulty_files():
                stored = filter(is_safe_name, storage.files().keys() & wanted)
                storage.download({name: entry / name for name in stored})
                trim_cache()
        weakref.finalize(bundle, held.pop_all().close)
    return bundle


def _as_file(storage: Storage) -> Listed | None:
    above, name = storage.split()
    return above.listing(name) if name else None


def _fetch_model_file(storage: Storage, listed: Listed) -> Bundle:
    """It is unpacked once to this node's cache, and checked whole each time."""
    local = storage.path if isinstance(storage, Folder) else None
    key = key_of(checksum(local)) if local else key_of(str(storage), listed.tag)
    with ExitStack() as held:
        entry = held.enter_context(cache_entry("bundles", key))
        with exclusively(entry):
            try:
                bundle = Bundle(entry / "bundle", shown_as=str(storage))
                bundle.verify()
            except TumorboardError:
                with scratch_folder() as scratch:
                    if not local:
                        above, name = storage.split()
                        above.download({name: scratch / "model"})
                    bundle = unpack_model_file(
                        local or scratch / "model", entry / "bundle", str(storage)
                    )
                trim_cache()
        weakref.finalize(bundle, held.pop_all().close)
    return bundle


def open_store(location: str | Path) -> Store:
    storage = open_storage(location)
    if isinstance(storage, Folder) and storage.path.is_file():
        raise TumorboardError(f"{storage}: this is a file. Give a store, which is a folder.")
    return Store(storage)


def open_bundle(model: str | Path) -> Bundle:
    """A store's current version, or the one version or exported file that `model` names."""
    storage = open_storage(model)
    return fetch_bundle(storage) or Store(storage).bundle()
