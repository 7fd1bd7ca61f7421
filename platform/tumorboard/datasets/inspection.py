"""The one pass over the pixels: each case is decoded, measured and let go."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_values import MaskValues, survey_mask
from tumorboard.datasets.problems import Problem
from tumorboard.datasets.signatures import signature_of
from tumorboard.datasets.thumbnails import make_thumbnail
from tumorboard.errors import ScanError
from tumorboard.scans import BlankScanError, Scan, read_mask, read_scan, suffix_of
from tumorboard.scans.orientation import Orientation
from tumorboard.workers import ordered_map, usable_cores

# Each thread holds one decoded case, so this bounds the memory in use.
_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Inspected:
    case: Case
    channels: tuple[str, ...]
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    extent: tuple[int, ...]
    modality: str | None
    intensity_range: tuple[float, float]
    repairs: tuple[str, ...]
    thumbnail: np.ndarray
    signature: bytes
    file_digest: bytes
    pixel_digest: bytes
    mask_values: MaskValues | None
    mask_digest: bytes


def inspect_cases(
    cases: Sequence[Case],
    name_of: Callable[[Path], str],
    progress: Callable[[int, int], None] | None,
) -> tuple[list[Inspected], list[Problem]]:
    inspected: list[Inspected] = []
    problems: list[Problem] = []
    threads = min(usable_cores(), _MOST_THREADS)
    for result in ordered_map(lambda case: _inspect(case, name_of), cases, threads):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            inspected.append(result)
        if progress is not None:
            progress(len(inspected) + len(problems), len(cases))
    return inspected, problems


def _inspect(case: Case, name_of: Callable[[Path], str]) -> Inspected | Problem:
    try:
        scan = read_scan(case.source)
    except ScanError as error:
        blank = isinstance(error, BlankScanError)
        return Problem.from_error(case.name, "blank" if blank else "unreadable", error)

    mask_values, mask_digest = None, b""
    if case.mask is not None:
        mask_name = name_of(case.mask)
        try:
            mask = read_mask(case.mask, scan, mask_name)
            lossy = suffix_of(case.mask) in (".jpg", ".jpeg")
            mask_values = survey_mask(mask, mask_name, lossy)
        except ScanError as error:
            return Problem.from_error(mask_name, "bad_mask", error)
        # A 0/255 mask and a 0/1 mask of the same outline are the same mask.
        outline = mask > 0 if len(mask_values.values) == 1 and mask.max() == 255 else mask
        mask_digest = _array_digest(_in_ras_order(outline[None], scan)[0])

    array, spacing = _in_ras_order(scan.array, scan)
    thumbnail, pixel_digest = make_thumbnail(array), _array_digest(array)
    return Inspected(
        case=case,
        channels=scan.channels,
        shape=array.shape[1:],
        spacing=spacing,
        extent=_extent(array),
        modality=scan.modality,
        intensity_range=(float(array.min()), float(array.max())),
        repairs=scan.repairs,
        thumbnail=thumbnail,
        signature=signature_of(thumbnail, pixel_digest),
        file_digest=_files_digest(file for part in case.source.parts for file in part.files),
        pixel_digest=pixel_digest,
        mask_values=mask_values,
        mask_digest=mask_digest,
    )


def _in_ras_order(array: np.ndarray, scan: Scan) -> tuple[np.ndarray, tuple[float, ...] | None]:
    """A view of (channels, *grid.shape) and its spacing, alike however the volume is stored."""
    orientation, spacing = Orientation.of(scan.grid), scan.grid.spacing
    return orientation.apply(array), spacing and tuple(spacing[axis] for axis in orientation.order)


def _extent(array: np.ndarray) -> tuple[int, ...]:
    above = (array > array.min()).any(axis=0)
    sizes = []
    for axis in range(above.ndim):
        others = tuple(other for other in range(above.ndim) if other != axis)
        occupied = np.flatnonzero(above.any(axis=others))
        sizes.append(int(occupied[-1] - occupied[0]) + 1 if occupied.size else above.shape[axis])
    return tuple(sizes)


def _array_digest(array: np.ndarray) -> bytes:
    digest = hashlib.sha256(repr(array.shape).encode())
    for channel in array:
        digest.update(np.ascontiguousarray(channel).data)
    return digest.digest()


def _files_digest(files: Iterable[Path]) -> bytes:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).digest()
