"""Answering one parcel: a row of the table for each scan, and the files that go with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tumorboard.batch.parcels import Copy, Parcel
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.preprocess import Prepared
from tumorboard.inference.router import Wishes
from tumorboard.reports.pictures import heat_files
from tumorboard.scans import read_scan

Row = dict[str, Any]
OK = "ok"


@dataclass(frozen=True)
class Answer:
    row: Row
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """By column, the end of the file's name and its content."""


def answer_parcel(
    predictor: Predictor, parcel: Parcel, wishes: Wishes, copy: Copy | None = None
) -> Iterator[Answer]:
    with scratch_folder() as scratch:
        found = parcel.open(scratch, predictor.preprocess.sequences, copy)
        yield from (Answer({"input": name, "status": cause}) for name, cause in found.problems)
        ready: list[tuple[Prepared, Wishes] | Answer] = []
        for source in found.sources:
            try:
                ready.append((predictor.preprocess(read_scan(source)), wishes))
            except ScanError as error:
                ready.append(Answer({"input": source.name, "status": str(error)}))
    consultations = iter(predictor.consult([one for one in ready if isinstance(one, tuple)]))
    for one in ready:
        if isinstance(one, Answer):
            yield one
            continue
        name = one[0].origin.name
        try:
            prediction = predictor.fusion(next(consultations))
            yield Answer(row_of(prediction), _files(prediction, wishes))
        except TumorboardError as error:
            cause = str(error).removeprefix(f"{name}: ")
            yield Answer({"input": name, "status": f"{name}: {cause}"})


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


def _files(prediction: Prediction, wishes: Wishes) -> dict[str, tuple[str, bytes]]:
    files: dict[str, tuple[str, bytes]] = {}
    for suffix, content in prediction.mask_files().items():
        column = "dicom_seg" if suffix.endswith(".dcm") else f"mask{suffix}" if files else "mask"
        files[column] = (f"_mask{suffix}", content)
    for name, (suffix, content) in heat_files(prediction).items() if wishes.explain else ():
        files[f"{name}_map"] = (f"_{name}{suffix}", content)
    return files
