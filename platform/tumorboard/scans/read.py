"""From the files of a scan to one finite array with named channels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import limits
from tumorboard.scans.dataset_json import declared_channels
from tumorboard.scans.failures import BlankScanError, blamed_on, decoding
from tumorboard.scans.formats import DICOM, MATLAB, Decoded, format_of
from tumorboard.scans.formats.detached import with_data_attached
from tumorboard.scans.geometry import as_slice, straightened
from tumorboard.scans.scan import Annotations, Part, Scan, ScanSource
from tumorboard.scans.sequences import COLOUR, GREY, SEQUENCES, NumberedChannels, numbered
from tumorboard.scans.study import SequenceImage, describe_alignment, join_sequences


def read_scan(source: ScanSource, *, allow_blank: bool = False) -> Scan:
    """Reads a scan. One with a single value throughout is refused unless `allow_blank` is set."""
    with blamed_on(source.name):
        parts = _read_parts(source.parts)
        found = parts[0][1] if len(parts) == 1 else tuple(names[0] for _, names in parts)
        channels, modality = _declared_names(found, source.parts[0].files[0].parent)
        arrays = [channel for decoded, _ in parts for channel in decoded.array]
        if not allow_blank:
            _refuse_blank(arrays, channels)
        first, alignment = parts[0][0], None
        array, grid = first.array, first.grid
        if len(parts) > 1 or straightened(grid) is not grid:
            files = [_name_of(part) for part in source.parts]
            grids = [decoded.grid for decoded, _ in parts for _ in decoded.array]
            images = list(map(SequenceImage, channels, cycle(files), arrays, grids))
            # The channels of one file were put together by whoever made it.
            known = source.movements if len(parts) > 1 else ()
            array, grid, alignment = join_sequences(images, known)
    modality = first.modality or modality or ("MR" if set(channels) & set(SEQUENCES) else None)
    repairs = tuple(repair for decoded, _ in parts for repair in decoded.repairs)
    repairs += describe_alignment(alignment, grid) if alignment else ()
    return Scan(
        source.name, array, grid, channels, modality, repairs, source.chosen_series, alignment
    )


def read_annotations(path: Path, name: str | None = None) -> Annotations:
    """The class, patient and presence of a mask in a cjdata file; other formats hold none."""
    with blamed_on(name or path.name):
        if format_of(path) is not MATLAB:
            return Annotations()
        with decoding(MATLAB.name):
            return MATLAB.module.read_annotations(path)


def decode(files: Sequence[Path], as_mask: bool = False) -> Decoded:
    """One file or DICOM series, with a volume one voxel thick turned into a slice."""
    if len(files) > 1:
        with decoding(DICOM.name):
            decoded = DICOM.module.read_series(files)
    else:
        file_format = format_of(files[0])
        with (
            with_data_attached(files[0], file_format) as whole,
            decoding(file_format.name),
            np.errstate(all="ignore"),
        ):
            decoded = file_format.module.read(whole, as_mask)
    if len(decoded.array) > limits.MAX_CHANNELS:
        raise LimitError(
            f"it holds {len(decoded.array)} volumes, past the limit of {limits.MAX_CHANNELS} "
            "channels. Save the volumes that you need on their own."
        )
    if len(decoded.grid.shape) == 3 and 1 in decoded.grid.shape:
        array, grid = as_slice(decoded.array, decoded.grid)
        return replace(decoded, array=array, grid=grid)
    return decoded


def without_alpha(picture: np.ndarray) -> np.ndarray:
    """One channel for a grey picture, however it was saved, and three for a colour one."""
    if len(picture) < 3 or ((picture[0] == picture[1]).all() and (picture[0] == picture[2]).all()):
        return picture[:1]
    return picture[:3]


def _name_of(part: Part) -> str:
    return part.files[0].name if len(part.files) == 1 else f"series {part.channel}"


def _read_parts(parts: Sequence[Part]) -> list[tuple[Decoded, tuple[str, ...]]]:
    """Each with the names of its channels."""
    if len(parts) == 1:
        return [_read_part(parts[0])]
    channels = [part.channel or str(position) for position, part in enumerate(parts)]
    if len(set(channels)) < len(channels):
        raise ScanError(f"a sequence is given twice ({', '.join(channels)}). Give each once.")
    read: list[tuple[Decoded, tuple[str, ...]]] = []
    for part, channel in zip(parts, channels, strict=True):
        with blamed_on(_name_of(part)):
            decoded, names = _read_part(part)
            if len(names) > 1:
                raise ScanError(f"it holds {len(names)} channels. Give each sequence its own file.")
            limits.check_size((len(parts), *decoded.grid.shape), decoded.array.itemsize)
        repairs = tuple(f"{channel}: {repair}" for repair in decoded.repairs)
        read.append((replace(decoded, repairs=repairs), (channel,)))
    return read


def _read_part(part: Part) -> tuple[Decoded, tuple[str, ...]]:
    decoded = decode(part.files)
    array, repairs = _finite(without_alpha(decoded.array) if decoded.colour else decoded.array)
    decoded = replace(decoded, array=array, repairs=decoded.repairs + repairs)
    if len(array) == 1:
        return decoded, (part.channel,) if part.channel else GREY
    return decoded, COLOUR if decoded.colour else numbered(len(array))


def _declared_names(channels: tuple[str, ...], folder: Path) -> tuple[tuple[str, ...], str | None]:
    """The channels and modality, with what a Decathlon or nnU-Net dataset.json says of them."""
    declared = declared_channels(folder)
    positions = numbered(1) if channels == GREY and len(declared) == 1 else channels
    if not set(positions) <= set(declared):
        return channels, None
    names = NumberedChannels(declared[position] for position in positions)
    modality = {"ct": "CT", "mr": "MR", "mri": "MR"}.get(names[0])
    if len(declared) == 1 and names[0] not in SEQUENCES:
        return GREY, modality  # "MRI" or "CT" names no sequence
    # nnU-Net lets a name choose the normalisation, so "zscore" may name every channel.
    return names if len(set(declared.values())) == len(declared) else channels, modality


def _finite(array: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        array = np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
    if dtype.kind != "f":
        return array, ()
    replaced = 0
    for channel in array:
        finite = np.isfinite(channel)
        if not finite.all():
            replaced += finite.size - np.count_nonzero(finite)
            values = channel[finite] if finite.any() else np.zeros(1)
            low, high = values.min(), values.max()
            np.nan_to_num(channel, copy=False, nan=low, neginf=low, posinf=high)
    repair = f"{replaced:,} NaN or infinite voxels were set to the lowest or highest finite value."
    return array, (repair,) if replaced else ()


def _refuse_blank(array: list[np.ndarray], channels: tuple[str, ...]) -> None:
    blank = [name for name, each in zip(channels, array, strict=True) if each.min() == each.max()]
    fix = "Check the export, or leave it out."
    if len(blank) == len(channels):
        raise BlankScanError(f"it is blank: every voxel has the same value, or none. {fix}")
    if blank and channels != COLOUR:
        raise BlankScanError(f"channel {blank[0]} is blank: every voxel has the same value. {fix}")
