"""Pictures with their lesions outlined in VIA or COCO files, which are drawn to mask files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import Entry, gather, single_file
from tumorboard.datasets.layouts.outlined_files import match_outlines, name_of_entry
from tumorboard.datasets.layouts.pairing import Paired, add_paired_cases
from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.datasets.names import class_spellings
from tumorboard.datasets.outline_files import OutlinedPicture
from tumorboard.datasets.outline_masks import draw_mask
from tumorboard.datasets.problems import DataProblem
from tumorboard.datasets.tree import Tree, new_folder
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.scans import read_scan

_UNNAMED = "lesion"
_MOST_REGIONS = 32


def recognise(tree: Tree) -> bool:
    return bool(match_outlines(tree, Collected()))


def collect(tree: Tree) -> Collected:
    collected = Collected()
    add_outlined_cases(tree, match_outlines(tree, collected), collected)
    return collected


def add_outlined_cases(
    tree: Tree, matched: Mapping[Path, Sequence[OutlinedPicture]], collected: Collected
) -> None:
    values, collected.scheme = _label_values([p for listed in matched.values() for p in listed])
    folder = new_folder(tree.scratch, "outlines-")
    others = gather(tree, (file for file in tree.scans if file not in matched), collected)
    paired: Paired = [(entry, None) for entry in others]
    resaved = []
    for number, (file, listed) in enumerate(matched.items()):
        entry, name = single_file(tree, file), name_of_entry(tree, listed[0])
        collected.accounted.add(file)
        try:
            mask = _mask_of(tree, entry, listed, values)
        except ScanError as error:
            collected.problems.append(DataProblem.from_error(entry.name, "bad_mask", error))
            continue
        if listed[0].file_size not in (None, file.stat().st_size):
            resaved.append(entry.name)
        path = folder / f"{number}.png"
        Image.fromarray(mask).save(path, compress_level=1)
        tree.made_names[path] = name
        paired.append((entry, path))
    if resaved:
        collected.notes.append(
            f"{len(resaved)} picture(s) have another file size than when they were outlined, such "
            f"as '{resaved[0]}'. If they were resized or cropped, their outlines no longer fit."
        )
    add_paired_cases(paired, collected, class_is_enough=True)


def _label_values(
    pictures: Sequence[OutlinedPicture],
) -> tuple[dict[str | None, int], MaskScheme | None]:
    """Numbers the regions by name, since each file may number its categories in its own way."""
    typed = [outline.name for picture in pictures for outline in picture.outlines]
    spellings = class_spellings((name or _UNNAMED for name in typed), [])
    value_of = {name: at for at, name in enumerate(sorted(set(spellings.values())), 1)}
    if len(value_of) > _MOST_REGIONS:
        raise TumorboardError(
            f"The outlines have {len(value_of)} different names, such as '{min(value_of)}', and "
            f"the limit is {_MOST_REGIONS}. Name each by the kind of region that it shows."
        )
    labels = {value: name for name, value in value_of.items()}
    scheme = MaskScheme.of_labels("outlines", labels) if len(labels) > 1 else None
    return {name: value_of[spellings[name or _UNNAMED]] for name in typed}, scheme


def _mask_of(
    tree: Tree, entry: Entry, listed: Sequence[OutlinedPicture], values: Mapping[str | None, int]
) -> np.ndarray:
    size = read_scan(entry.source).grid.shape
    if len(size) != 2:
        raise ScanError("it is a volume, but has the outline of a picture. Give it a mask file.")
    masks = []
    for picture in listed:
        if picture.shape not in (None, size):
            raise ScanError(
                f"{tree.name_of(picture.listed_in)} outlines a picture of another size than its "
                f"{size[1]} x {size[0]} pixels. Use the picture that was drawn on."
            )
        masks.append(draw_mask([(o.shape, values[o.name]) for o in picture.outlines], size))
        if not np.array_equal(masks[0], masks[-1]):
            files = sorted({tree.name_of(each.listed_in) for each in (listed[0], picture)})
            raise ScanError(f"it has two different outlines, in {' and '.join(files)}. Keep one.")
    return masks[0]
