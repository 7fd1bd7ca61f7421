"""What a kind of place must do. Names are relative, with `/` between their parts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple


class Listed(NamedTuple):
    size: int
    modified: float
    tag: str
    """Changes when the content does."""


class Storage(ABC):
    """It can be pickled, and means the same on another node that has the same access."""

    @abstractmethod
    def __truediv__(self, name: str) -> "Storage": ...

    @abstractmethod
    def split(self) -> tuple["Storage", str]:
        """The place above, and this one's name in it."""

    @abstractmethod
    def listing(self, name: str) -> Listed | None:
        """Of one file, if there is one."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes, durable: bool = True) -> None:
        """A reader sees the old content or the new, never a part."""

    @abstractmethod
    def files(self) -> dict[str, Listed]:
        """At any depth."""

    @abstractmethod
    def folders(self) -> list[str]:
        """Those directly inside."""

    @abstractmethod
    def upload(self, files: Mapping[str, Path]) -> None: ...

    @abstractmethod
    def download(self, files: Mapping[str, Path]) -> None: ...

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Delete these files, or raise `StorageError`. One that is not there is no error."""

    @abstractmethod
    def remove(self) -> None:
        """Delete everything here, or raise `StorageError`."""

    def absolute(self) -> "Storage":
        return self
