"""What the folders above a scan say: its part of a split, its class and its patient."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.names import part_named

IMAGE_FOLDER = re.compile(r"images?|imgs?|scans|volumes", re.IGNORECASE)
MASK_FOLDER = re.compile(
    r"masks?|labels?|segs?|segmentations?|annotations?|gt|ground[ _-]?truth", re.IGNORECASE
)
_ID = re.compile(
    r".*\d\d.*|([a-z]|pt|pat|case|sub|subj|id)?[ _-]?\d|(patient|subject|case[_-]|sub-)(?!s$).+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Place:
    part: SplitPart | None
    label: str | None
    patient: str | None


def looks_like_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def mostly_ids(names: Collection[str]) -> bool:
    return 2 * sum(map(looks_like_id, names)) > len(names)


def part_in(folders: Sequence[str]) -> SplitPart | None:
    return next(filter(None, map(part_named, reversed(folders))), None)


def telling_folders(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Each path without the folders that name a part, say "images" or only wrap the rest."""
    rest = {
        path: tuple(n for n in path if not part_named(n) and not IMAGE_FOLDER.fullmatch(n))
        for path in paths
    }
    # Downloads often hold the data twice: once at the top, and again inside a further folder.
    tops = {names[0] for names in rest.values() if names}
    rest = {
        path: names[1:] if len(names) > 1 and names[1] in tops else names
        for path, names in rest.items()
    }
    while len({names[:1] for names in rest.values()}) == 1 and all(
        len(names) > 1 for names in rest.values()
    ):
        if mostly_ids({names[1] for names in rest.values()}):
            break  # One class, with a folder for each patient.
        rest = {path: names[1:] for path, names in rest.items()}
    return rest


def places_of(
    paths: Collection[tuple[str, ...]], top_is_class: bool = False
) -> dict[tuple[str, ...], Place]:
    """Reads class/patient/, class/ or, unless `top_is_class`, patient/ from each path."""
    telling = telling_folders(paths)
    tops = {names[0] for names in telling.values() if names}
    if not top_is_class and mostly_ids(tops):
        return {
            path: Place(part_in(path), None, names[0] if names else None)
            for path, names in telling.items()
        }

    named_patients = all(len(names) > 1 for names in telling.values()) and not shared_subfolders(
        telling.values()
    )
    places = {}
    for path, names in telling.items():
        label = names[0] if names and (top_is_class or len(tops) > 1) else None
        patient = names[1] if named_patients else next(filter(looks_like_id, names[1:]), None)
        places[path] = Place(part_in(path), label, patient)
    return places


def shared_subfolders(paths: Collection[tuple[str, ...]]) -> list[str]:
    """Second-level names that recur under several first-level ones, and are not ids."""
    parents = defaultdict(set)
    for names in paths:
        if len(names) > 1 and not looks_like_id(names[1]):
            parents[names[1]].add(names[0].casefold())
    return sorted(name for name, above in parents.items() if len(above) > 1)
