"""NIfTI files that still say which series they were: those of BIDS, and dcm2niix's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumorboard.scans.acquisition import Acquisition, sequence_of
from tumorboard.scans.bids import BidsName, session_folder
from tumorboard.scans.files import stem_of, suffix_of
from tumorboard.scans.limits import MAX_HEADER_BYTES
from tumorboard.scans.sequence_files import split_sequence
from tumorboard.scans.sequences import OTHER
from tumorboard.scans.series import Coverage, DicomSeries, NamedBy, is_localiser

SIDECAR_SUFFIXES = (".json", ".bval", ".bvec")
_RESAMPLED = re.compile(r"(_(Eq|Tilt|Crop))+_\d+$")
_PART_OF_A_SERIES = re.compile(r"(_(e\d+|c\d+|i\d+|ph|real|imaginary|ADC|ROI\d+))+$")
Fields = dict[str, Any]


def sidecar_stem(volume: Path) -> Path:
    """Without an extension. A copy that dcm2niix resampled shares its original's sidecar."""
    return volume.parent / _RESAMPLED.sub("", stem_of(volume))


def converted_series(files: Iterable[Path]) -> dict[tuple[Path, str], list[DicomSeries]]:
    """Those of the files that are series, by the folder and the name of their study."""
    studies = defaultdict(list)
    in_folder, others = defaultdict(list), []
    for file in (file for file in files if suffix_of(file) in (".nii", ".nii.gz")):
        fields = sidecar_fields(file)
        if name := BidsName.of(file):
            studies[session_folder(file), name.study].append(_from_bids(file, name, fields))
        elif "SeriesNumber" in fields or "ConversionSoftware" in fields:
            in_folder[file.parent].append((_series(file, fields), fields))
        else:
            others.append(file)
    for folder, found in in_folder.items():
        words = [_other_words(series.files[0], fields) for series, fields in found]
        # A number in only some of the names may as well be a patient's.
        numbered = all(one.number in own for (one, _), own in zip(found, words, strict=True))
        for (series, fields), own in zip(found, words, strict=True):
            file = series.files[0]
            if own == _words(file) and (split := split_sequence(file.name)):  # a person named it
                series, own = replace(series, sequence=split[1], named_by=NamedBy.FILE), [split[0]]
            elif numbered:
                del own[len(own) - 1 - own[::-1].index(series.number)]
            ids = (str(fields.get(key) or "") for key in ("PatientID", "StudyInstanceUID"))
            studies[folder, "_".join(filter(None, [*own, *ids]))].append(series)
    for file in others:  # such as `sub-01_t2_flair.nii`, or one file with no sidecar among several
        if (split := split_sequence(file.name)) and (
            key := (session_folder(file), split[0])
        ) in studies:
            studies[key].append(
                replace(_series(file, {}), sequence=split[1], named_by=NamedBy.FILE)
            )
    return studies


def sidecar_fields(volume: Path) -> Fields:
    path = Path(f"{sidecar_stem(volume)}.json")
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_HEADER_BYTES:
            fields = json.loads(path.read_bytes())
            return fields if isinstance(fields, dict) else {}
    return {}


def _series(file: Path, fields: Fields) -> DicomSeries:
    description = str(fields.get("SeriesDescription") or fields.get("ProtocolName") or "")
    acquisition, modality = Acquisition.of_sidecar(fields), str(fields.get("Modality") or "MR")
    scout = is_localiser(f"{fields.get('ImageType')} {description}")
    sequence = sequence_of(description, acquisition) if modality == "MR" and not scout else None
    return DicomSeries(
        files=(file,),
        patient_id=str(fields.get("PatientID") or ""),
        series_uid=str(fields.get("SeriesInstanceUID") or ""),
        description=description,
        number=str(fields.get("SeriesNumber") or ""),
        modality=modality,
        sequence=sequence,
        is_localiser=scout,
        named_by=NamedBy.of(description, sequence),
        is_derived="DERIVED" in acquisition.kinds,
        body_part=str(fields.get("BodyPartExamined") or ""),
        coverage=_coverage(file),
    )


def _from_bids(file: Path, name: BidsName, fields: Fields) -> DicomSeries:
    series, sequence = _series(file, fields), name.sequence
    # Curators often leave `ce-` out, and the sidecar then tells.
    if sequence == "t1" and name.contrast is None:
        told = sequence_of(f"T1 {series.description}", Acquisition.of_sidecar(fields))
        sequence = told if told in ("t1ce", OTHER) else sequence
    return replace(series, patient_id=name.subject, sequence=sequence, named_by=NamedBy.FILE)


def _words(file: Path) -> list[str]:
    return re.findall(r"[^\W_]+", _PART_OF_A_SERIES.sub("", sidecar_stem(file).name))


def _other_words(file: Path, fields: Fields) -> list[str]:
    """Those of its name that are not its description or protocol, and so name its study."""
    name = f" {' '.join(_words(file))} "
    titles = (str(fields.get(key) or "") for key in ("SeriesDescription", "ProtocolName"))
    for title in sorted(titles, key=len, reverse=True):
        # dcm2niix drops some signs, and turns others into underscores.
        if letters := re.findall(r"[^\W_]", title[:128]):
            name = re.sub(f" {' ?'.join(letters)} ", " ", name, count=1)
    return name.split()


def _coverage(file: Path) -> Coverage | None:
    import nibabel

    with (
        suppress(Exception),
        nibabel.openers.ImageOpener(str(file)) as stream,
    ):  # reading it says why
        header = nibabel.Nifti1Header(stream.read(nibabel.Nifti1Header.sizeof_hdr), check=False)
        if header["magic"] == header.single_magic:
            shape = header.get_data_shape()
            return Coverage.of(shape[:3], header.get_best_affine(), max(shape[3:], default=1) == 1)
    return None
