"""One `predict` command, from its inputs to its table."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tumorboard.batch.lock import only_writer
from tumorboard.batch.output import LESIONS_FILE, POOLED_FILE, TABLE_FILE, Output
from tumorboard.batch.results import EACH_LESION, Row, ScanResult, answer_shard
from tumorboard.batch.shards import Shard, make_shards
from tumorboard.batch.tables import lesions_table, pooled_table, predictions_table, task_columns
from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import PredictOptions
from tumorboard.keys import key_of
from tumorboard.reports.screen import Screen
from tumorboard.scans.acquisition import Overrides
from tumorboard.scans.find import PREDICTED_FOLDER
from tumorboard.storage import Folder, Storage, is_s3, open_storage
from tumorboard.workers import ordered_map

ShardResults = Iterator[tuple[str, list[ScanResult]]]
Spread = Callable[[Bundle, Mapping[str, Shard], PredictOptions], ShardResults]
_PICTURES_IN_A_SHARD = 16


def on_this_machine(
    bundle: Bundle, shards: Mapping[str, Shard], options: PredictOptions
) -> ShardResults:
    predictor = Predictor(bundle)
    answer = partial(answer_shard, predictor, options=options)
    results = ordered_map(lambda one: list(answer(one)), shards.values(), predictor.scans_at_once)
    return zip(shards, results, strict=True)


def predict_into(
    bundle: Bundle,
    inputs: Sequence[str],
    out: Storage,
    options: PredictOptions,
    pool_by: re.Pattern[str] | None,
    screen: Screen,
    spread: Spread = on_this_machine,
    series: Overrides | None = None,
) -> list[Row]:
    if pool_by and "label" not in task_columns(bundle.manifest):
        raise TumorboardError("--pool joins the classes of slices; this model gives no class.")
    _refuse_own_files(inputs, out)
    preprocessing = bundle.manifest.panels[0].preprocessing
    size = _PICTURES_IN_A_SHARD if preprocessing.dimensions == 2 and not options.slices else 1

    def shards_in(scratch: Path) -> list[Shard]:
        return make_shards(inputs, scratch, preprocessing.channels.names, series or {}, size)

    return answer_into(bundle, shards_in, out, options, screen, spread, series, pool_by)


def answer_into(
    bundle: Bundle,
    shards_in: Callable[[Path], list[Shard]],
    out: Storage,
    options: PredictOptions,
    screen: Screen,
    spread: Spread = on_this_machine,
    series: Overrides | None = None,
    pool_by: re.Pattern[str] | None = None,
    deliver: Callable[[Row], Row] | None = None,
) -> list[Row]:
    """`deliver` gets each row once its files are in `out`, and returns further cells for it."""
    manifest, overrides = bundle.manifest, sorted((series or {}).items())

    def deliver_rows(digest: str) -> None:
        if deliver:
            output.rows[digest] = [row | deliver(row) for row in output.rows[digest]]

    with only_writer(out), scratch_folder() as scratch:
        output = Output(out, key_of(manifest.model_dump_json(), options, overrides))
        shards = {shard.digest(): shard for shard in shards_in(scratch)}
        output.resume(shards)
        if output.rows:
            screen.say(f"Kept {sum(map(len, output.rows.values()))} rows from an earlier run.")
        for digest in output.rows:
            deliver_rows(digest)
        if waiting := {key: shard for key, shard in shards.items() if key not in output.rows}:
            for digest, results in screen.track(
                spread(bundle, waiting, options), "predicting", len(waiting)
            ):
                output.add(digest, results)
                deliver_rows(digest)
        rows = [row for digest in shards for row in output.rows[digest]]
        tables = {TABLE_FILE: predictions_table(manifest, rows, options.explain)}
        if any(EACH_LESION in row for row in rows):
            tables[LESIONS_FILE] = lesions_table(manifest, rows)
        if pool_by:
            tables[POOLED_FILE] = pooled_table(manifest, rows, pool_by)
        if earlier := output.finish(tables):
            screen.say(f"The earlier results in {out} were moved to {earlier}.")
    return rows


def _refuse_own_files(inputs: Sequence[str], out: Storage) -> None:
    def prefix(place: Storage) -> str:
        return f"{os.path.realpath(place.path) if isinstance(place, Folder) else place}/"

    own = prefix(out / PREDICTED_FOLDER)
    for one in inputs:
        if prefix(open_storage(one) if is_s3(one) else Folder(Path(one))).startswith(own):
            raise TumorboardError(
                f"{one}: this is among the masks and maps in {out}. Give the scans themselves."
            )
