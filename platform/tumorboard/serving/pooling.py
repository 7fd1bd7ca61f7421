"""One class for the slices of each patient or study in a request."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath, PureWindowsPath

from tumorboard.bundles.manifest import Panel
from tumorboard.inference.fusion import pool
from tumorboard.inference.prediction import Prediction
from tumorboard.serving.replies import Reply
from tumorboard.serving.uploads import Upload, saved_names


def pooled_by_folder(
    panels: Sequence[Panel], files: Sequence[Upload], answers: Iterable[Reply]
) -> list[Reply]:
    """A folder is one inside a zip, or in the name that a file was sent under."""
    sent_from = {
        saved: PureWindowsPath(name).parent.as_posix()
        for saved, (name, _) in zip(saved_names(files), files, strict=True)
    }
    studies = defaultdict(list)
    for answer in answers:
        path = PurePosixPath(answer["input"])
        folder = PurePosixPath(sent_from.get(path.parts[0], ""), path.parent)
        studies["/".join(folder.parts)].append(
            Prediction(
                input=answer["input"],
                version=answer["version"],
                members={},
                probabilities=answer["probabilities"],
                review_reasons=tuple(answer["review_reasons"]),
            )
        )
    keys = ("input", "label", "probabilities", "needs_review", "review_reasons")
    return [
        {key: getattr(pooled, key) for key in keys} | {"scans": len(slices)}
        for folder, slices in studies.items()
        for pooled in [pool(panels, folder, slices)]
    ]
