"""Answering one shard: a row of the table for each scan, and the files that go with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tumorboard.batch.shards import Copy, Shard
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.fusion import FusionInput
from tumorboard.inference.isolation import attempt, attempt_batch
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.preprocess import Prepared
from tumorboard.inference.result_files import REPORT
from tumorboard.inference.router import PredictOptions
from tumorboard.reports.pictures import heat_files
from tumorboard.scans import ScanSource, read_scan
from tumorboard.scans.mask_files import RTSTRUCT, SEG

Row = dict[str, Any]
Ran = TypeVar("Ran")
OK = "ok"
CHOICE_SEPARATOR = " | "
EACH_LESION = "each_lesion"
"""Where a row keeps its rows of `lesions.csv`."""
LESION_COLUMNS = (
    "number", "voxels", "volume_ml", "area_mm2", "side", "long_axis_mm", "short_axis_mm",
    "centre_voxel", "centre_ras_mm",
)  # fmt: skip
DICOM_COLUMNS = {SEG: "dicom_seg", REPORT: "dicom_report", RTSTRUCT: "rtstruct"}


@dataclass(frozen=True)
class ScanResult:
    row: Row
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """By column, the end of the file's name and its content."""


def answer_shard(
    predictor: Predictor, shard: Shard, options: PredictOptions, copy: Copy | None = None
) -> Iterator[ScanResult]:
    def prepare(source: ScanSource) -> Prepared:
        return predictor.preprocess(read_scan(source.located(locate)))

    def answer(fusion_input: FusionInput) -> ScanResult:
        return result_of(predictor.fusion(fusion_input), options)

    def by_slices(source: ScanSource) -> Prediction:
        scan, explain = read_scan(source.located(locate)), options.explain
        return predictor.predict(
            scan, all_members=options.all_members, explain=explain, slices=options.slices or False
        )

    def outcome(
        source: ScanSource, ran: Ran | Exception, finish: Callable[[Ran], ScanResult]
    ) -> ScanResult:
        if isinstance(ran, TumorboardError) and not isinstance(ran, ScanError):
            raise ran  # a damaged bundle is no fault of this scan's
        result = ran if isinstance(ran, Exception) else attempt(finish, ran)
        return _failed(Failure.of(source.name, result)) if isinstance(result, Exception) else result

    with scratch_folder() as scratch:
        found, locate = shard.open(scratch, predictor.preprocess.sequences, copy)
        yield from (_failed(Failure(*problem)) for problem in found.problems)
        if options.slices:
            for source in found.sources:
                yield outcome(
                    source, attempt(by_slices, source), partial(result_of, options=options)
                )
            return
        prepared = [attempt(prepare, source) for source in found.sources]
    ready = [(one, options) for one in prepared if isinstance(one, Prepared)]
    fusion_inputs = iter(attempt_batch(predictor.run_members, ready))
    for source, one in zip(found.sources, prepared, strict=True):
        yield outcome(source, one if isinstance(one, Exception) else next(fusion_inputs), answer)


def row_of(prediction: Prediction) -> Row:
    row: Row = {
        "input": prediction.input,
        "status": OK,
        "label": prediction.label,
        "uncertainty": prediction.uncertainty,
        "needs_review": prediction.needs_review,
        "review_reason": " ".join(prediction.review_reasons),
        "repairs": " ".join(prediction.repairs),
        # These are columns only where some row has a value.
        "reference": prediction.reference,
        "chosen_series": CHOICE_SEPARATOR.join(map(str, prediction.chosen_series)) or None,
        "missing_sequences": " ".join(prediction.missing_sequences) or None,
        "not_assessable": " ".join(f"{n}: {why}" for n, why in prediction.not_assessable.items())
        or None,
        "expected_dice": prediction.expected_dice,
    }
    row |= {f"p_{name}": p for name, p in (prediction.probabilities or {}).items()}
    for region, measures in prediction.lesions.items():
        row |= {f"{region}_{measure}": value for measure, value in measures.items()}
    return row


def _failed(failure: Failure) -> ScanResult:
    return ScanResult({"input": failure.input, "status": failure.cause})


def result_of(prediction: Prediction, options: PredictOptions) -> ScanResult:
    mask = prediction.result_files(options.rtstruct)
    files: dict[str, tuple[str, bytes]] = {}
    for suffix, content in mask.files.items():
        column = DICOM_COLUMNS.get(suffix) or (f"mask{suffix}" if files else "mask")
        files[column] = (f"_{'report' if suffix == REPORT else 'mask'}{suffix}", content)
    for name, (suffix, content) in heat_files(prediction).items() if options.explain else ():
        files[f"{name}_map"] = (f"_{name}{suffix}", content)
    row = row_of(prediction) | {"dicom_seg_problem": mask.dicom_seg_problem}
    if prediction.mask is not None:
        row[EACH_LESION] = [
            lesion.model_dump(mode="json", include={*LESION_COLUMNS}) | {"region": region}
            for region, lesions in prediction.each_lesion.items()
            for lesion in lesions
        ]
    return ScanResult(row, files)
