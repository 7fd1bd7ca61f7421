"""One scheme for masks whose files name their segments, whatever numbers each file gives them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count

from tumorboard.datasets.mask_scheme import BINARY, SEGMENTS, MaskScheme
from tumorboard.datasets.tissues import innermost_tissue, name_key
from tumorboard.errors import TumorboardError
from tumorboard.scans.segments import Segment, Segments

_PLACEHOLDER = re.compile(r"(segment|label)?\d*")
# Editors give these types to any segment, so they tell none from another.
_VAGUE = re.compile(r"tissue|lesion|mass|tumour|neoplasm.*|morphologically.*|anatomical.*|")
_MOST_LONE_NAMES = 4

Names = dict[int, frozenset[str]]
"""For each value in a mask, the regions that its voxels belong to."""


def name_segments(files: Sequence[tuple[Segments, str | None]]) -> list[Names]:
    """Spells each segment as most files do that give it that label or code.

    Each file comes with its patient's id, which must not become a part of a region's name.
    """
    labelled = [
        {segment: _label(segment, patient) for own in segments.values() for segment in own}
        for segments, patient in files
    ]
    spellings = Counter(label for labels in labelled for label in labels.values())
    spelling_of: dict[str, str] = {}
    for label in sorted(spellings, key=lambda label: (-spellings[label], label)):
        spelling_of.setdefault(name_key(label), label)
    rank = {key: at for at, key in enumerate(spelling_of)}
    for keys in _synonyms(labelled):
        chosen = min(keys, key=lambda key: (innermost_tissue([key]) is None, rank[key]))
        spelling_of |= dict.fromkeys(keys, spelling_of[chosen])
    return [
        {
            value: frozenset(spelling_of[name_key(labels[segment])] for segment in own)
            for value, own in segments.items()
        }
        for (segments, _), labels in zip(files, labelled, strict=True)
    ]


def _label(segment: Segment, patient: str | None) -> str:
    label = segment.label
    if patient and len(patient) > 2:
        label = re.sub(rf"(?i)(?<![^\W_]){re.escape(patient)}(?![^\W_])", "", label)
    if _PLACEHOLDER.fullmatch(name_key(label)) and not _VAGUE.fullmatch(name_key(segment.meaning)):
        label = segment.meaning
    return "_".join(re.findall(r"[^\W_]+", label.lower())) or f"segment_{segment.number}"


def _synonyms(labelled: list[dict[Segment, str]]) -> list[set[str]]:
    """The labels that share a code, unless something shows that they are different things."""
    keys_of: dict[str, set[str]] = defaultdict(set)
    for labels in labelled:
        for segment, label in labels.items():
            if segment.code and not _VAGUE.fullmatch(name_key(segment.meaning)):
                keys_of[segment.code].add(name_key(label))
    together = {frozenset(map(name_key, labels.values())) for labels in labelled}
    codes = Counter(key for keys in keys_of.values() for key in keys)
    return [
        keys
        for keys in keys_of.values()
        if all(len(keys & own) < 2 for own in together)
        and all(codes[key] == 1 for key in keys)
        and sum(innermost_tissue([key]) is not None for key in keys) < 2
    ]


def scheme_of_segments(
    files: Sequence[tuple[Segments, Names]],
) -> tuple[MaskScheme, dict[frozenset[str], int]]:
    """A region for each name, and the label for each set of regions that a voxel may lie in."""
    overlaps = sorted({own for _, names in files for own in names.values()}, key=sorted)
    in_files = Counter(name for _, names in files for name in set().union(*names.values()))
    if len(in_files) <= 1:
        return BINARY, dict.fromkeys(overlaps, 1)
    lone = sorted(name for name, files_with in in_files.items() if files_with == 1)
    if len(files) > 1 and len(lone) > max(_MOST_LONE_NAMES, len(in_files) / 2):
        raise TumorboardError(
            f"The masks' segments have {len(in_files)} names, and {len(lone)} of them are in only "
            f"one file each ({', '.join(lone[:3])}, ...). Name each kind of segment alike in every "
            "file, or take them by number with --set reading.label_scheme=values."
        )

    number_of = _numbers(files, sorted(in_files))
    # Voxels take the name and number of the region that lies inside all their other regions.
    owner = {
        frozenset.intersection(*(own for own in overlaps if name in own)): name
        for name in number_of
    }
    spare = count(max(number_of.values()) + 1)
    value_of = {own: number_of[owner[own]] if own in owner else next(spare) for own in overlaps}
    labels = {value: owner.get(own) or "+".join(sorted(own)) for own, value in value_of.items()}
    regions = {
        name: tuple(sorted(value for own, value in value_of.items() if name in own))
        for name in sorted(number_of, key=number_of.__getitem__)
    }
    return MaskScheme.of_regions(SEGMENTS, regions, labels), value_of


def _numbers(files: Sequence[tuple[Segments, Names]], names: list[str]) -> dict[str, int]:
    """The files' own numbers where they all agree, so that masks are written back with those."""
    pairs = {
        (name, segments[value][0].number)
        for segments, own in files
        for value in own
        if len(segments[value]) == 1
        for name in own[value]
    }
    kept = dict(sorted(pairs))
    if not len(pairs) == len(kept) == len(set(kept.values())):
        kept = {}
    spare = count(max(kept.values(), default=0) + 1)
    return {name: kept.get(name) or next(spare) for name in names}
