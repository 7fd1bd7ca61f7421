"""What the folders above a scan say: its part of a split, its class and its patient."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.layouts.entries import Entry
from tumorboard.datasets.layouts.folder_names import (
    IMAGE_FOLDER,
    TASK_FOLDER,
    UNLABELLED_FOLDER,
    looks_like_class,
    looks_like_id,
    mostly_ids,
    some_of,
)
from tumorboard.datasets.names import class_key, part_named

Folders = tuple[str, ...]

# Fewer patients than this are too few to train on, so fewer folders are more likely classes.
_FEWEST_PATIENT_FOLDERS = 4
_MOST_ONE_LETTER_CLASSES = 5


@dataclass(frozen=True)
class FolderMeaning:
    part: SplitPart | None
    label: str | None
    patient: str | None


def part_in(folders: Sequence[str]) -> SplitPart | None:
    return next(filter(None, map(part_named, reversed(folders))), None)


def telling_folders(paths: Collection[Folders]) -> dict[Folders, Folders]:
    """Each path without the folders that name a part or a task, say "images" or wrap the rest."""
    silent = (IMAGE_FOLDER, TASK_FOLDER, UNLABELLED_FOLDER)
    rest = {
        path: tuple(
            n for n in path if not part_named(n) and not any(kind.fullmatch(n) for kind in silent)
        )
        for path in paths
    }
    # Downloads often hold the data twice: once at the top, and again inside a further folder.
    tops = top_folders(rest)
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


def top_folders(telling: Mapping[Folders, Folders]) -> set[str]:
    return {names[0] for names in telling.values() if names}


def meanings_of(
    paths: Collection[Folders], top_is_class: bool = False, top_is_patient: bool = False
) -> dict[Folders, FolderMeaning]:
    """Reads class/patient/, class/ or, unless `top_is_class`, patient/ from each path."""
    telling = telling_folders(paths)
    tops = top_folders(telling)
    # A lone folder such as "scans2024" wraps the data, unless it is inside a part of the split.
    wraps = len(tops) == 1 and not any(part_in(path[:1]) for path in paths)
    if top_is_patient or (not top_is_class and not wraps and mostly_ids(tops)):
        return {
            path: FolderMeaning(part_in(path), None, names[0] if names else None)
            for path, names in telling.items()
        }

    named_patients = all(len(names) > 1 for names in telling.values()) and not shared_subfolders(
        telling.values()
    )
    meanings = {}
    for path, names in telling.items():
        label = names[0] if names and (top_is_class or len(tops) > 1) else None
        patient = names[1] if named_patients else next(filter(looks_like_id, names[1:]), None)
        meanings[path] = FolderMeaning(part_in(path), label, patient)
    return meanings


def shared_subfolders(paths: Collection[Folders]) -> list[str]:
    """Second-level names that recur under several first-level ones, and are not ids."""
    parents = defaultdict(set)
    for names in paths:
        if len(names) > 1 and not looks_like_id(names[1]):
            parents[names[1]].add(class_key(names[0]))
    return sorted(name for name, above in parents.items() if len(above) > 1)


def doubtful_classes(telling: Mapping[Folders, Folders]) -> set[str]:
    """The top folders, if there are several and nothing shows that they are classes."""
    parts = _parts_of_tops(telling)
    tops = top_folders(telling)
    one_letter = len(tops) <= min(_MOST_ONE_LETTER_CLASSES, 2 * sum(len(t) == 1 for t in tops))
    named = 4 * sum(map(looks_like_class, tops)) >= len(tops)
    # A class is in every part of a split, and a patient in one.
    recurring = 2 * sum(len(each) > 1 for each in parts.values()) > len(parts)
    return set() if len(parts) < 2 or one_letter or named or recurring else tops


def sign_of_patients(telling: Mapping[Folders, Folders], entries: Collection[Entry]) -> str | None:
    """Why doubtful top folders are more likely patients than classes, if they are."""
    parts = _parts_of_tops(telling)
    if len(parts) >= _FEWEST_PATIENT_FOLDERS:
        return f"there are {len(parts)}, not named like diagnoses"
    if len(set().union(*parts.values())) > 1:
        return "each is in only one part of the split"
    people = defaultdict(set)
    for entry in entries:
        if names := telling.get(entry.folders):
            people[names[0]].add(entry.patient or (entry.name if entry.is_volume_file else None))
    if all(len(each) == 1 and None not in each for each in people.values()):
        return "each holds one volume or one DICOM patient"
    return None


def doubt_note(tops: Collection[str], advice: str) -> str:
    return (
        f"The folders ({some_of(tops)}) are taken as classes, though they are not named like "
        f"diagnoses. If they are patients, {advice}."
    )


def _parts_of_tops(telling: Mapping[Folders, Folders]) -> dict[str, set[SplitPart]]:
    parts = defaultdict(set)
    for path, names in telling.items():
        if names:
            parts[class_key(names[0])].add(part_in(path) or "train")
    return parts
