"""Finds the file that a table's cell names, though the table was written on another machine."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PureWindowsPath

from tumorboard.datasets.layouts.folder_names import MASK_FOLDER
from tumorboard.datasets.names import as_posix
from tumorboard.datasets.tree import Tree
from tumorboard.scans import is_mask_name, stem_of


def looks_like_mask(tree: Tree, file: Path) -> bool:
    return is_mask_name(file) or any(map(MASK_FOLDER.fullmatch, tree.folders_of(file)))


class FileFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def find(self, cell: str, table: Path, is_mask: bool) -> list[Path]:
        """The path as typed if it exists; else every scan whose own path ends the same way."""
        typed = as_posix(cell)
        for base in (table.parent, self._tree.root):
            for spelling in (cell, typed):
                path = Path(os.path.normpath(base / spelling))
                if os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name too long)
                    return [path]

        wanted = tuple(typed.casefold().split("/"))
        from_elsewhere = bool(PureWindowsPath(cell).anchor) or wanted[0] in (
            "..",
            self._tree.root.name.casefold(),
        )
        matches = []
        for folders, file in self._by_name.get(wanted[-1], []):
            shared = min(len(folders), len(wanted) - 1)
            same_ending = folders[len(folders) - shared :] == wanted[-1 - shared : -1]
            whole = from_elsewhere or shared == len(wanted) - 1
            # A bare name may fit a scan and its mask; one must never stand in for the other.
            if same_ending and whole and (shared or looks_like_mask(self._tree, file) == is_mask):
                matches.append((shared, file))
        longest = max((shared for shared, _ in matches), default=0)
        return [file for shared, file in matches if shared == longest]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        """Scans by name, with and without the extension."""
        index = defaultdict(list)
        for file in self._tree.scans:
            *folders, name = self._tree.name_of(file).casefold().split("/")
            for key in {name, stem_of(name)}:
                index[key].append((tuple(folders), file))
        return index
