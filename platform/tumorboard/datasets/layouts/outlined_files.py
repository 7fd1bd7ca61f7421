"""Finds the picture that each entry of a VIA or COCO file was drawn on."""

import re
from collections import defaultdict
from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folders import Folders, part_in
from tumorboard.datasets.names import as_posix
from tumorboard.datasets.outline_files import OutlinedPicture
from tumorboard.datasets.tree import Tree


def match_outlines(tree: Tree, collected: Collected) -> dict[Path, list[OutlinedPicture]]:
    """Each scan's entries. An entry that fits no scan, or several, is reported."""
    if not tree.outlines.pictures:
        return {}
    # Scans by a folder above them, and by each way that their path from there can end.
    index: dict[Folders, dict[Folders, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in tree.scans:
        names = tuple(tree.name_of(file).casefold().split("/"))
        for depth in range(len(names)):
            for start in range(depth, len(names)):
                index[names[:depth]][names[start:]].append(file)

    folders = {name for path in index for name in path}
    matched = defaultdict(list)
    for picture in tree.outlines.pictures:
        collected.accounted.add(picture.listed_in)
        # Only the nearest scans, or a lost 1.png would be found in another patient's folder.
        home = tuple(name.casefold() for name in tree.folders_of(picture.listed_in))
        while home and home not in index:
            home = home[:-1]
        typed = tuple(as_posix(picture.filename.strip()).casefold().split("/"))
        # Folders of another machine are dropped from its path, but not one that is here too.
        endings = [typed[at:] for at in range(len(typed))]
        if len(typed) > 1 and typed[-2] in folders and typed[-2] not in home:
            endings.pop()
        ending = next(filter(index[home].__contains__, endings), ())
        fitting = _fitting(tree, picture, index[home].get(ending, []))
        direct = [file for file in fitting if len(tree.folders_of(file)) < len(home + ending)]
        if len(files := direct or fitting) == 1:
            matched[files[0]].append(picture)
        elif files:
            cause = f"it could mean {' or '.join(map(tree.name_of, files[:3]))}"
            fix = "Put the file of outlines beside its pictures."
            collected.complain(name_of_entry(tree, picture), "ambiguous", cause, fix)
        else:
            cause, fix = "there is no such picture", "Add it, or remove its entry."
            collected.complain(name_of_entry(tree, picture), "missing_image", cause, fix)
    return matched


def name_of_entry(tree: Tree, picture: OutlinedPicture) -> str:
    return f"{tree.name_of(picture.listed_in)} ({picture.filename})"


def _fitting(tree: Tree, picture: OutlinedPicture, files: list[Path]) -> list[Path]:
    """Those in the part that the file of outlines is named for, and of the size that it gives."""
    part = part_in(re.findall(r"[^\W\d_]+", picture.listed_in.stem))
    fitting = [
        file
        for file in files
        if not part
        or file.parent == picture.listed_in.parent
        or part_in([re.sub(r"\d+$", "", name) for name in tree.folders_of(file)]) in (None, part)
    ]
    if len(fitting) > 1 and picture.file_size:
        return [
            f for f in fitting if f.is_file() and f.stat().st_size == picture.file_size
        ] or fitting
    return fitting
