"""The one pass over the pixels: each case is decoded, measured and let go."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tumorboard.datasets.case import Case
from tumorboard.datasets.duplicates import Appearance
from tumorboard.datasets.label_check import LabelMeasures, measure_labels
from tumorboard.datasets.mask_reading import MaskReading
from tumorboard.datasets.mask_values import MaskValues, survey_mask
from tumorboard.datasets.problems import DataProblem
from tumorboard.datasets.signatures import signature_of
from tumorboard.datasets.sparse_slices import SparseSlices, find_sparse_slices
from tumorboard.datasets.thumbnails import make_thumbnail
from tumorboard.errors import ScanError
from tumorboard.scans import BlankScanError, Scan, read_scan, suffix_of
from tumorboard.scans.masks import open_as_drawn
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.segments import Segments
from tumorboard.scans.sequence_check import sequence_faults
from tumorboard.scans.skull import has_skull
from tumorboard.workers import Executor, Locate, on_threads, usable_cores

# Each thread holds one decoded case, so this bounds the memory in use.
_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class InspectedMask:
    name: str
    values: MaskValues
    digest: bytes
    segments: Segments | None
    measures: dict[int, LabelMeasures]
    sparse: SparseSlices | None
    has_ignored: bool
    by_voxel_order: bool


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
    sequence_faults: tuple[str, ...]
    alignment_doubts: tuple[str, ...]
    has_skull: bool | None
    appearance: Appearance
    signature: bytes
    file_digest: bytes
    pixel_digest: bytes
    mask: InspectedMask | None

    @property
    def mask_digest(self) -> bytes:
        return self.mask.digest if self.mask else b""

    def reading(self, **changes: Any) -> Self:
        """With these changes to how its mask is read."""
        return replace(self, case=self.case.reading(**changes))


def inspect_cases(
    cases: Sequence[Case],
    name_of: Callable[[Path], str],
    progress: Callable[[int, int], None] | None,
    executor: Executor | None = None,
) -> tuple[list[Inspected], list[DataProblem]]:
    inspected: list[Inspected] = []
    problems: list[DataProblem] = []
    executor = executor or on_threads(min(usable_cores(), _MOST_THREADS))
    named = ((case, name_of(case.mask) if case.mask else "") for case in cases)
    for result in executor(_inspect, named):
        if isinstance(result, DataProblem):
            problems.append(result)
        else:
            inspected.append(result)
        if progress is not None:
            progress(len(inspected) + len(problems), len(cases))
    return inspected, problems


def _inspect(named: tuple[Case, str], locate: Locate) -> Inspected | DataProblem:
    """May run on another node: files are read through `local`, and results name `case`."""
    case, mask_name = named
    local = case.located(locate)
    try:
        scan = read_scan(local.source)
    except ScanError as error:
        blank = isinstance(error, BlankScanError)
        return DataProblem.from_error(case.name, "blank" if blank else "unreadable", error)

    try:
        mask = _inspect_mask(local.mask, mask_name, scan, case.mask_reading) if local.mask else None
    except ScanError as error:
        return DataProblem.from_error(mask_name, "bad_mask", error)

    if scan.alignment:
        case = replace(case, source=replace(case.source, movements=scan.alignment.movements))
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
        sequence_faults=sequence_faults(scan),
        alignment_doubts=scan.alignment.doubts if scan.alignment else (),
        has_skull=has_skull(scan),
        appearance=Appearance.of(array, thumbnail, pixel_digest),
        signature=signature_of(thumbnail, pixel_digest),
        file_digest=_files_digest(file for part in local.source.parts for file in part.files),
        pixel_digest=pixel_digest,
        mask=mask,
    )


def _inspect_mask(path: Path, name: str, scan: Scan, reading: MaskReading) -> InspectedMask:
    mask, carry = open_as_drawn(path, scan, name, reading.trust_voxel_order)
    stored = carry(mask.values)
    labels, ignored = reading.split(stored)
    if ignored.all():
        raise ScanError(f"{name}: every voxel has the ignore label. Draw it, or remove the case.")
    if mask.segments is None:
        values = survey_mask(labels, name, lossy=suffix_of(path) in (".jpg", ".jpeg"))
    else:
        values = MaskValues(frozenset(mask.segments))
    # A 0/255 mask and a 0/1 mask of the same outline are the same mask.
    outline = stored > 0 if values.values == {255} and not ignored.any() else stored
    return InspectedMask(
        name=name,
        values=values,
        digest=_array_digest(_in_ras_order(outline[None], scan)[0]),
        segments=mask.segments,
        measures=measure_labels(labels, values.values, scan),
        sparse=find_sparse_slices(mask.values),
        has_ignored=bool(ignored.any()),
        by_voxel_order=mask.by_voxel_order,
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
