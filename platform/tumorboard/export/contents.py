"""What a bundle holds besides its members. None of it names a patient."""

from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tumorboard.bundles.manifest import (
    SIGNATURES_FILE,
    DataSummary,
    familiarity_file,
    knowledge_files,
    pictures_file,
)
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.splits import Split
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.preprocess.pictures import as_grey_bytes
from tumorboard.preprocess.resample import resize

_LIBRARIES = (
    "tumorboard ray torch timm segmentation-models-pytorch monai onnxruntime openvino hnswlib "
    "pygad numpy onnxruntime-gpu"
)
_PICTURE_SIDE = 96


def save_knowledge(
    folder: Path,
    task: str,
    familiarity: Familiarity | None,
    knowledge: KnowledgeBase | None,
    shown: Cache | None,
) -> None:
    """`shown` has the known cases, if the bundle is to hold their pictures."""
    (folder / familiarity_file(task)).parent.mkdir(parents=True, exist_ok=True)
    if familiarity:
        familiarity.save(folder / familiarity_file(task))
    if knowledge:
        knowledge.save(*(folder / name for name in knowledge_files(task)))
    if shown:
        pictures = [_picture(shown.get(case, "image")) for case in range(len(shown))]
        save_file({"pictures": np.stack(pictures)}, folder / pictures_file(task))


def _picture(image: np.ndarray) -> np.ndarray:
    flat = image if image.ndim == 3 else np.rot90(image[..., image.shape[-1] // 2], axes=(1, 2))
    return as_grey_bytes(resize(flat, (_PICTURE_SIDE,) * 2))


def save_signatures(folder: Path, split: Split, inherited: Iterable[np.ndarray]) -> None:
    seen = {audited.signature for audited in split.train + split.validation}
    seen |= {row.tobytes() for row in inherited}
    signatures = np.frombuffer(b"".join(sorted(seen)), np.uint8).reshape(len(seen), -1)
    save_file({"signatures": signatures}, folder / SIGNATURES_FILE)


def summary_of(audit: Audit, split: Split) -> DataSummary:
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    return DataSummary(
        fingerprint=audit.fingerprint,
        by_patient=audit.by_patient,
        cases={part: len(cases) for part, cases in parts.items()},
        groups={part: len({one.group for one in cases}) for part, cases in parts.items()},
    )


def libraries() -> dict[str, str]:
    return {name: one.version for name in _LIBRARIES.split() for one in distributions(name=name)}
