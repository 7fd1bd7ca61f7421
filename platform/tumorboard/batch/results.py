"""Answering one shard: a row of the table for each scan, and the files that go with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tumorboard.batch.shards import Copy, Shard
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.fusion import Consultation
from tumorboard.inference.isolation import attempt, attempt_batch
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.preprocess import Prepared
from tumorboard.inference.router import Wishes
from tumorboard.reports.pictures import heat_files
from tumorboard.scans import ScanSource, read_scan

Row = dict[str, Any]
OK = "ok"


@dataclass(frozen=True)
class ScanResult:
    row: Row
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """By column, the end of the file's name and its content."""


def answer_shard(
    predictor: Predictor, shard: Shard, wishes: Wishes, copy: Copy | None = None
) -> Iterator[ScanResult]:
    def prepare(source: ScanSource) -> Prepared:
        return predictor.preprocess(read_scan(source.located(locate)))

    def conclude(consultation: Consultation) -> ScanResult:
        return _result_of(predictor.fusion(consultation), wishes)

    with scratch_folder() as scratch:
        found, locate = shard.open(scratch, predictor.preprocess.sequences, copy)
        yield from (_failed(Failure(*problem)) for problem in found.problems)
        prepared = [attempt(prepare, source) for source in found.sources]
    ready = [(one, wishes) for one in prepared if isinstance(one, Prepared)]
    consultations = iter(attempt_batch(predictor.consult, ready))
    for source, one in zip(found.sources, prepared, strict=True):
        heard = one if isinstance(one, Exception) else next(consultations)
        if isinstance(heard, TumorboardError) and not isinstance(heard, ScanError):
            raise heard  # a damaged bundle is no fault of this scan's
        result = heard if isinstance(heard, Exception) else attempt(conclude, heard)
        yield _failed(Failure.of(source.name, result)) if isinstance(result, Exception) else result


def row_of(prediction: Prediction) -> Row:
    row: Row = {
        "input": prediction.input,
        "status": OK,
        "label": prediction.label,
        "uncertainty": prediction.uncertainty,
        "needs_review": prediction.needs_review,
        "review_reason": " ".join(prediction.review_reasons),
        "repairs": " ".join(prediction.repairs),
    }
    row |= {f"p_{name}": p for name, p in (prediction.probabilities or {}).items()}
    for region, measures in prediction.lesions.items():
        row |= {f"{region}_{measure}": value for measure, value in measures.items()}
    return row


def _failed(failure: Failure) -> ScanResult:
    return ScanResult({"input": failure.input, "status": failure.cause})


def _result_of(prediction: Prediction, wishes: Wishes) -> ScanResult:
    mask = prediction.encoded_mask()
    files: dict[str, tuple[str, bytes]] = {}
    for suffix, content in mask.files.items():
        column = "dicom_seg" if suffix.endswith(".dcm") else f"mask{suffix}" if files else "mask"
        files[column] = (f"_mask{suffix}", content)
    for name, (suffix, content) in heat_files(prediction).items() if wishes.explain else ():
        files[f"{name}_map"] = (f"_{name}{suffix}", content)
    return ScanResult(row_of(prediction) | {"dicom_seg_problem": mask.dicom_seg_problem}, files)
