"""A place on this machine's disk."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tumorboard.errors import StorageError
from tumorboard.storage.storage import Listed, Storage


@dataclass(frozen=True)
class Folder(Storage):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def absolute(self) -> "Folder":
        return Folder(self.path.absolute())

    def split(self) -> tuple["Folder", str]:
        return Folder(self.path.parent), self.path.name

    def listing(self, name: str) -> Listed | None:
        return listing_of(self.path / name) if (self.path / name).is_file() else None

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        with replacing(self.path / name, durable) as draft:
            draft.write_bytes(content)

    def files(self) -> dict[str, Listed]:
        listed = {}
        for file in filter(Path.is_file, self.path.rglob("*")):
            with suppress(FileNotFoundError):  # a draft that another process has just finished
                listed[file.relative_to(self.path).as_posix()] = listing_of(file)
        return listed

    def folders(self) -> list[str]:
        return [path.name for path in self.path.glob("*") if path.is_dir()]

    def upload(self, files: Mapping[str, Path]) -> None:
        for name, source in files.items():
            with replacing(self.path / name) as draft:
                # Not copy2: a store is for sharing, and scratch files are private.
                shutil.copyfile(source, draft)

    def download(self, files: Mapping[str, Path]) -> None:
        for name, target in files.items():
            with replacing(target, durable=False) as draft:
                shutil.copyfile(self.path / name, draft)

    def delete(self, names: Iterable[str]) -> None:
        for file in (self.path / name for name in names):
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                raise _not_deleted(file, error) from error

    def remove(self) -> None:
        failures: list[tuple[str, BaseException]] = []
        shutil.rmtree(self.path, onerror=lambda _, file, info: failures.append((file, info[1])))
        for file, error in failures:
            if not isinstance(error, FileNotFoundError):
                raise _not_deleted(file, error)


def _not_deleted(file: str | Path, error: BaseException) -> StorageError:
    cause = getattr(error, "strerror", None) or error
    return StorageError(f"{file}: cannot be deleted ({cause}). Check its permissions.")


def path_under(folder: Path, file: Path) -> Path:
    """Where a copy of an absolute path goes, so that neighbouring files stay neighbours."""
    return folder / os.path.normpath(file).lstrip("/")


def listing_of(file: Path) -> Listed:
    facts = file.stat()
    return Listed(facts.st_size, facts.st_mtime, f"{facts.st_size}-{facts.st_mtime_ns}")


@contextmanager
def replacing(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a path to write, which takes the target's place only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        yield draft
        if durable:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        draft.unlink(missing_ok=True)
