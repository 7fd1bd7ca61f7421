"""The files of a data set, whether it came as a folder, a zip or a table."""

import copy
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from tumorboard.datasets.names import composed
from tumorboard.datasets.outline_files import OutlinedPicture, read_outline_file
from tumorboard.datasets.table import TABLE_SUFFIXES, WORKBOOK_SUFFIXES
from tumorboard.errors import TumorboardError
from tumorboard.scans import (
    SCAN_SUFFIXES,
    Listing,
    is_dicom,
    is_zip,
    list_files,
    suffix_of,
    unpack_zip,
)

_DEEPEST_TABLE = 2


class Outlines(NamedTuple):
    pictures: list[OutlinedPicture]
    faults: list[str]
    """Why each JSON file that might hold outlines could not be read."""


@dataclass
class Tree:
    root: Path
    """Below any wrapping folders, so that they do not show in the names of cases."""
    scratch: Path
    """For files made from the data, which last as long as the command."""
    wrappers: tuple[str, ...] = ()
    table: Path | None = None
    """The table, if that is what the user named."""
    made_names: dict[Path, str] = field(default_factory=dict)
    """What messages call the files made in `scratch`."""

    @cached_property
    def listing(self) -> Listing:
        return list_files(self.root)

    @cached_property
    def scans(self) -> list[Path]:
        """Masks too, and folders that cannot be listed, so that reading them reports the cause."""
        return [
            path
            for path in self.listing.files
            if suffix_of(path) in SCAN_SUFFIXES or is_dicom(path) or path.is_dir()
        ]

    @cached_property
    def tables(self) -> list[Path]:
        if self.table is not None:
            return [self.table]
        return [
            path
            for path in self.listing.files
            if path.suffix.lower() in TABLE_SUFFIXES + WORKBOOK_SUFFIXES
            and len(self.folders_of(path)) <= _DEEPEST_TABLE
        ]

    @cached_property
    def outlines(self) -> Outlines:
        found = Outlines([], [])
        for path in self.listing.files:
            if path.suffix.lower() == ".json":
                try:
                    found.pictures.extend(read_outline_file(path, self.name_of(path)))
                except TumorboardError as error:
                    found.faults.append(str(error))
        return found

    def with_scans(self, scans: list[Path]) -> Self:
        """The same tree, in which a layout sees only these scans."""
        narrowed = copy.copy(self)
        narrowed.scans = scans
        return narrowed

    def name_of(self, path: Path) -> str:
        if path in self.made_names:
            return self.made_names[path]
        depth = len(self.root.parts)
        if path.parts[:depth] != self.root.parts:
            return composed(path.as_posix())
        # Bytes that are not UTF-8 could be neither printed nor saved.
        name = "/".join(path.parts[depth:]).encode(errors="backslashreplace").decode()
        return composed(name) or self.root.name

    def folders_of(self, file: Path) -> tuple[str, ...]:
        return tuple(self.name_of(file).split("/")[:-1])

    def describe(self) -> str:
        suffixes = Counter(suffix_of(path) or "extensionless" for path in self.listing.files)
        if not suffixes:
            return "no files"
        files = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(5))
        example = self.name_of((self.scans or self.listing.files)[0])
        folders = len({path.parent for path in self.listing.files})
        return f"{files} file(s) in {folders} folder(s), such as '{example}'"


def open_tree(data: Path, scratch: Path) -> Tree:
    root = data.absolute()
    if not root.exists():
        raise TumorboardError(f"{data}: there is no such folder or file. Check the path.")
    if not root.is_dir():
        if suffix_of(root) in SCAN_SUFFIXES:
            raise TumorboardError(f"{data}: this is one scan. Give a folder, a table or a zip.")
        if root.suffix.lower() in WORKBOOK_SUFFIXES or not is_zip(root):
            return Tree(root.parent, scratch, table=root)
        root = new_folder(scratch, "data-")
        unpack_zip(data, root)

    listing = list_files(root)
    wrappers = shared_folders({path.parts[len(root.parts) : -1] for path in listing.files})
    tree = Tree(root.joinpath(*wrappers), scratch, wrappers)
    tree.listing = listing
    return tree


def new_folder(scratch: Path, prefix: str) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=prefix, dir=scratch)).absolute()


def shared_folders(paths: set[tuple[str, ...]]) -> tuple[str, ...]:
    """The folders that every path starts with."""
    shared = []
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    return tuple(shared)
