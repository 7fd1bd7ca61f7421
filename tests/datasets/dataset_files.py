"""Small synthetic data sets. A scan is decided by its seed, so equal seeds make copies."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from scans.scan_files import write_nifti
from tumorboard.datasets.audit import Audit, audit_data
from tumorboard.datasets.options import DataOptions

PICTURE = (66, 94)
VOLUME = (12, 16, 20)


def anatomy(seed: int | str, shape: tuple[int, ...] = PICTURE) -> np.ndarray:
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    texture = gaussian_filter(random.normal(size=shape), 1.5)
    return (255 * (texture - texture.min()) / np.ptp(texture)).astype(np.uint8)


def blocks(*values: int, shape: tuple[int, ...] = PICTURE) -> np.ndarray:
    """A mask with a block of each value."""
    mask = np.zeros(shape, np.uint8)
    depth = shape[0] // 4
    for at, value in enumerate(values):
        mask[at * depth + 1 : (at + 1) * depth + 1, 2 : shape[1] // 2] = value
    return mask


def save(path: Path, array: np.ndarray, **options: object) -> Path:
    if array.ndim == 3:
        return write_nifti(path, array)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def _shape_for(name: str) -> tuple[int, ...]:
    return VOLUME if ".nii" in name else PICTURE


def add_scans(root: Path, *names: str) -> None:
    for name in names:
        save(root / name, anatomy(name, _shape_for(name)))


def add_masks(root: Path, *names: str, values: tuple[int, ...] = (1,)) -> None:
    for name in names:
        save(root / name, blocks(*values, shape=_shape_for(name)))


def audit(data: Path, **options: str) -> Audit:
    return audit_data(data, data.parent / f"{data.name}-scratch", DataOptions(**options))


def column(found: Audit, field: str) -> dict[str, object]:
    return {c.case.name: getattr(c.case, field) for c in found.cases}


def problem_kinds(found: Audit) -> dict[str, str]:
    return {problem.file: problem.kind for problem in found.problems}
