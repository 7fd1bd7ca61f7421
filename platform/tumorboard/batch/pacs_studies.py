"""A PACS's studies as shards, and their results stored back."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pydicom

from tumorboard.batch.pacs import ListedSeries, Pacs, PacsError
from tumorboard.batch.results import DICOM_COLUMNS, Row
from tumorboard.batch.shards import Copy, LocalShard, Shard, renamed
from tumorboard.errors import LimitError, TumorboardError, did_you_mean
from tumorboard.keys import key_of
from tumorboard.scans import Found, find_scans
from tumorboard.scans.acquisition import Overrides, checked_overrides
from tumorboard.scans.find import refuse_unused
from tumorboard.scans.sequences import OTHER
from tumorboard.scans.series import is_localiser, series_keys
from tumorboard.scans.series_descriptions import weighting_in
from tumorboard.storage import Storage
from tumorboard.workers import Locate

STORED, ALREADY_THERE = "stored", "already there"
# A PACS may ignore any other key, and then every study would match.
QUERY_KEYS = (
    "AccessionNumber", "ModalitiesInStudy", "PatientBirthDate", "PatientID", "PatientName",
    "ReferringPhysicianName", "StudyDate", "StudyDescription", "StudyID", "StudyTime",
)  # fmt: skip
_UNKNOWN = "the PACS has no such study. Check its UID."
_UID = re.compile(r"[0-9]+(\.[0-9]+)+")


@dataclass(frozen=True)
class PacsShard:
    pacs: Pacs
    study: str
    series: tuple[ListedSeries, ...]
    overrides: Overrides

    def digest(self) -> str:
        return key_of(self.pacs.url, self.study, self.series)

    def open(
        self, scratch: Path, sequences: Sequence[str], copy: Copy | None
    ) -> tuple[Found, Locate]:
        root = scratch / "study"
        try:
            for position, series in enumerate(self.series):
                self.pacs.fetch(self.study, series, root / str(position))
        except PacsError as error:
            self.pacs.check()  # if it is down, the run stops here and can resume
            return Found(problems=[(self.study, f"{self.study}: {error}")]), Path
        found = find_scans([root], scratch, sequences, self.overrides, in_part=True)
        for position, series in reversed(list(enumerate(self.series))):
            name = self.study if len(found.sources) == 1 else f"{self.study}/{series.uid}"
            found = renamed(found, root / str(position), name)
        return renamed(found, root, self.study), Path


def parse_query(texts: Iterable[str]) -> dict[str, str]:
    """From texts such as "StudyDate=20270101-20270131"."""
    query, spellings = {}, {key.lower(): key for key in QUERY_KEYS}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if (key := spellings.get(name.lower())) is None:
            raise TumorboardError(f"--query {text}: no such key. {did_you_mean(name, QUERY_KEYS)}")
        if not value or key in query:
            raise TumorboardError(f"--query {text}: give {key} once, as {key}=VALUE.")
        query[key] = value
    return query


def pacs_shards(
    pacs: Pacs, studies: Sequence[str], query: Mapping[str, str], most: int, overrides: Overrides
) -> list[Shard]:
    """One for each study that is named or matches."""
    for study in studies:
        if not _UID.fullmatch(study):
            raise TumorboardError(
                f"'{study}' is not a StudyInstanceUID. Search by other keys with --query."
            )
    pacs.check()
    shards: list[Shard] = []
    given, keys = checked_overrides(overrides), set[str]()
    for study in dict.fromkeys([*studies, *(pacs.studies(query, most) if query else ())]):
        try:
            listed = pacs.series(study)
            cause = "it has no anatomical MR or CT series." if listed else _UNKNOWN
        except (PacsError, LimitError) as error:
            pacs.check()
            listed, cause = [], str(error)
        keys.update(key for one in listed for key in _keys(one))
        if wanted := tuple(one for one in listed if _may_be_wanted(one, given)):
            shards.append(PacsShard(pacs, study, wanted, overrides))
        else:
            shards.append(LocalShard((), {}, {}, ((study, f"{study}: {cause}"),)))
    if not shards:
        raise TumorboardError("No study in the PACS matches the query.")
    refuse_unused(overrides, keys)
    return shards


def store_results(pacs: Pacs, out: Storage, row: Row) -> str | None:
    """Returns what became of the row's DICOM files: `STORED`, `ALREADY_THERE` or the cause."""
    files = (out.read(row[column]) or b"" for column in DICOM_COLUMNS.values() if row.get(column))
    if not (results := [pydicom.dcmread(io.BytesIO(content)) for content in files]):
        return row.get("dicom_seg_problem")
    try:
        # By series: another machine's answer may differ by a voxel, and is still the same result.
        there = {series.uid for series in pacs.series(results[0].StudyInstanceUID)}
        if is_new := any(result.SeriesInstanceUID not in there for result in results):
            for result in results:
                pacs.store(result)
    except PacsError as error:
        pacs.check()
        return str(error)
    return row.get("dicom_seg_problem") or (STORED if is_new else ALREADY_THERE)


def _keys(series: ListedSeries) -> list[str]:
    return series_keys(series.uid, series.number, series.description)


def _may_be_wanted(series: ListedSeries, overrides: Overrides) -> bool:
    """Diffusion and perfusion are most of a study's bytes, and their names give them away."""
    if key := next((key for key in _keys(series) if key in overrides), None):
        return overrides[key] != OTHER
    is_other = weighting_in(series.description) == OTHER or is_localiser(series.description)
    return series.modality in ("MR", "CT") and not is_other
