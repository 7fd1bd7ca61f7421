"""One `predict` command, from its inputs to its table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from tumorboard.batch.answers import Answer, Row, answer_parcel
from tumorboard.batch.output import Output
from tumorboard.batch.parcels import Parcel, make_parcels
from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import Wishes
from tumorboard.reports.screen import Screen
from tumorboard.storage import Place
from tumorboard.workers import ordered_map

Answers = Iterator[tuple[str, list[Answer]]]
Spread = Callable[[Bundle, Mapping[str, Parcel], Wishes], Answers]
_PICTURES_IN_A_PARCEL = 16


def on_this_machine(bundle: Bundle, parcels: Mapping[str, Parcel], wishes: Wishes) -> Answers:
    predictor = Predictor(bundle)
    answer = partial(answer_parcel, predictor, wishes=wishes)
    answers = ordered_map(lambda one: list(answer(one)), parcels.values(), predictor.scans_at_once)
    return zip(parcels, answers, strict=True)


def predict_into(
    bundle: Bundle,
    inputs: Sequence[str],
    out: Place,
    wishes: Wishes,
    pool_by: re.Pattern[str] | None,
    screen: Screen,
    spread: Spread = on_this_machine,
) -> list[Row]:
    panels = bundle.manifest.panels
    if pool_by and all(panel.task.dense for panel in panels):
        raise TumorboardError("--pool joins the classes of slices; this model gives no class.")
    preprocessing = panels[0].preprocessing
    size = _PICTURES_IN_A_PARCEL if preprocessing.dimensions == 2 else 1
    output = Output(out, bundle.manifest, wishes)
    with scratch_folder() as scratch:
        made = make_parcels(inputs, scratch, preprocessing.channels.names, size)
        parcels = {parcel.digest(): parcel for parcel in made}
        output.resume(parcels)
        if output.rows:
            screen.say(f"Kept {sum(map(len, output.rows.values()))} rows from an earlier run.")
        if waiting := {key: parcel for key, parcel in parcels.items() if key not in output.rows}:
            for digest, answers in screen.track(
                spread(bundle, waiting, wishes), "predicting", len(waiting)
            ):
                output.add(digest, answers)
    rows = [row for digest in parcels for row in output.rows[digest]]
    output.finish(rows, pool_by)
    return rows
