"""Opening bundles of format 1.

It has no seal, so an edit shows only where it makes the manifest contradict itself. This reads
the stored JSON, whose keys are fixed for good, and not today's records.
"""

from collections.abc import Collection, Iterator
from typing import Any

from tumorboard.bundles.manifest import ONNX_FILE, familiarity_file, member_folder, pictures_file

_THRESHOLDS = (0.5, 0.35, 0.65, 0.2, 0.1)


def migrate(content: dict[str, Any]) -> None:
    """Gives two keys the names that they have in format 2, and says what it can of skulls."""
    schemes = [panel["task"].get("scheme", {}).get("name", "") for panel in content["panels"]]
    volumes = len(content["panels"][0]["preprocessing"]["window"]) == 3
    if volumes and any(name.startswith("brats") for name in schemes):
        content["skulls"] = {"in_training": "removed"}  # as in every BraTS release that it read
    for member in (member for panel in content["panels"] for member in panel["members"]):
        member["backends"] = member.pop("variants")
        for fold in member["training"]:
            fold["retries"] = fold.pop("setbacks")


def inconsistencies(content: dict[str, Any], stored_files: Collection[str]) -> Iterator[str]:
    listed = content["checksums"]
    if [panel["task"]["name"] for panel in content["panels"]] != list(content["results"]):
        yield "its tasks are not those of its results"
    for panel in content["panels"]:
        task, names = panel["task"], [member["name"] for member in panel["members"]]
        served = content["results"][task["name"]][-1]
        if panel["routing"] != served["routing"] or len(names) != len(panel["routing"]["weights"]):
            yield "its weights are not those that were tested"
        if panel["cascade"] and not set(panel["cascade"]["first_wave"]) <= set(names):
            yield "its cascade names a member that it lacks"
        classes, scores = task.get("classes", []), served["test"] or {}
        if classes != sorted(classes) or not set(scores.get("recall", ())) <= set(classes):
            yield "its classes are not those that were learned"
        if task.get("threshold", 0.5) not in _THRESHOLDS:
            yield "its threshold is none that training chooses"
        needed = [f"{member_folder(name)}/{ONNX_FILE}" for name in names]
        optional = (familiarity_file(task["name"]), pictures_file(task["name"]))
        for file in (*needed, *(file for file in optional if file in stored_files)):
            if file not in listed:
                yield f"it has no checksum for {file}"
