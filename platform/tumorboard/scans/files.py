"""Listing a folder, and what a file's name says about it."""

import os
import re
from pathlib import Path, PurePath
from typing import NamedTuple

_JUNK_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "cvind.mat", "dicomdir", "__pycache__"}
_NOTES = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)
_MASK_STEM = re.compile(
    r"(.*[_. -])?(mask|d?seg|segmentation)|segmentation-\d+|.*[_-]gtv", re.IGNORECASE
)


class Listing(NamedTuple):
    files: list[Path]
    """Every file but junk, in natural order. Tables and other files that are no scans are here."""
    skipped: list[Path]
    """Junk, hidden files and folders, and links to folders that were already listed."""


def natural_key(path: PurePath | str) -> tuple[list[str | int], str]:
    """Sorts `_2` before `_10`."""
    pieces = re.split(r"(\d+)", str(path).casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], str(path)


def suffix_of(path: PurePath | str) -> str:
    """The extension in lower case, with `.nii.gz` as one."""
    path = PurePath(path)
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: PurePath | str) -> str:
    name = PurePath(path).name
    return name[: len(name) - len(suffix_of(name))]


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK_NAMES or bool(_NOTES.fullmatch(name))


def is_mask_name(path: PurePath | str) -> bool:
    return bool(_MASK_STEM.fullmatch(stem_of(path)))


def list_files(root: Path) -> Listing:
    """Follows links, but lists no folder twice. One that cannot be listed counts as a file."""
    listing = Listing([], [])
    seen: set[Path] = set()
    folders = [root]
    links: list[Path] = []
    while folders or links:
        folder = folders.pop() if folders else links.pop()  # a real name wins over a link to it
        real = folder.resolve()
        if real in seen or (folder != root and root.resolve().is_relative_to(real)):
            listing.skipped.append(folder)
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
        except OSError:
            listing.files.append(folder)  # so that reading it reports the cause
            continue
        for entry in entries:
            path = folder / entry.name
            if is_junk(entry.name):
                listing.skipped.append(path)
            elif entry.is_symlink():
                (links if path.is_dir() else listing.files).append(path)
            else:
                (folders if entry.is_dir() else listing.files).append(path)
    listing.files.sort(key=natural_key)
    listing.skipped.sort(key=natural_key)
    return listing
