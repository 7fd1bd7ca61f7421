"""Write a table of predictions, and masks, for files and folders."""

import os
import re
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from tumorboard.commands.arguments import MODEL_HELP
from tumorboard.errors import TumorboardError

if TYPE_CHECKING:
    from tumorboard.bundles.bundle import Bundle
    from tumorboard.inference.router import PredictOptions
    from tumorboard.reports.screen import Screen
    from tumorboard.storage import Storage

_FAILURES_SHOWN = 10
_SHARDS_WORTH_SPREADING = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders and zips")
    add_answer_arguments(parser)
    parser.add_argument(
        "--pool",
        nargs="?",
        const=r"^(.*)/",
        metavar="PATTERN",
        help="also give one class for each folder, or for each match of PATTERN in the paths",
    )


def add_answer_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--all-members", action="store_true", help="skip no member")
    parser.add_argument("--explain", action="store_true", help="write Grad-CAM and uncertainty")
    parser.add_argument("--rtstruct", action="store_true", help="for DICOM, write an RTSTRUCT too")
    parser.add_argument(
        "--slices",
        nargs="?",
        const="axial",
        choices=["axial", "coronal", "sagittal"],
        help="run a model of pictures through volumes, slice by slice (axial)",
    )
    parser.add_argument(
        "--series",
        action="append",
        default=[],
        metavar="SERIES=SEQUENCE",
        help="say what a series holds, by its description or number: 'AX T1 POST=t1', 7=none",
    )


def options_of(arguments: Namespace, bundle: "Bundle") -> "PredictOptions":
    from tumorboard.inference.router import PredictOptions
    from tumorboard.inference.slices import plane_of

    plane = plane_of(arguments.slices, bundle.manifest.panels[0].preprocessing.dimensions)
    return PredictOptions(
        arguments.all_members, arguments.explain, rtstruct=arguments.rtstruct, slices=plane
    )


def run(arguments: Namespace) -> None:
    from tumorboard.batch.run import ShardResults, on_this_machine, predict_into
    from tumorboard.bundles.store import open_bundle
    from tumorboard.reports.screen import Screen
    from tumorboard.scans.acquisition import parse_overrides
    from tumorboard.storage import open_storage

    try:
        pool_by = re.compile(arguments.pool) if arguments.pool else None
    except re.error as error:
        raise TumorboardError(f"--pool {arguments.pool}: not a pattern: {error}.") from error

    def spread(bundle: Any, shards: Any, options: "PredictOptions") -> ShardResults:
        if not os.environ.get("RAY_ADDRESS") or len(shards) < _SHARDS_WORTH_SPREADING:
            return on_this_machine(bundle, shards, options)
        from tumorboard.pipeline.batch_prediction import on_the_cluster

        return on_the_cluster(bundle, shards, options)

    bundle, out, screen = (
        open_bundle(arguments.model),
        open_storage(arguments.out),
        Screen(stderr=True),
    )
    options = options_of(arguments, bundle)
    series = parse_overrides(arguments.series)
    rows = predict_into(bundle, arguments.inputs, out, options, pool_by, screen, spread, series)
    summarise(rows, bundle, out, ", ".join(arguments.inputs[:4]), screen)


def summarise(
    rows: list[dict[str, Any]], bundle: "Bundle", out: "Storage", inputs: str, screen: "Screen"
) -> None:
    from tumorboard.batch.output import TABLE_FILE
    from tumorboard.batch.results import CHOICE_SEPARATOR, OK

    causes = [row["status"] for row in rows if row["status"] != OK]
    no_seg = [f"{row['input']}: {why}" for row in rows if (why := row.get("dicom_seg_problem"))]
    for cause in (causes + no_seg)[:_FAILURES_SHOWN]:
        screen.say(cause)
    if len(causes) == len(rows):
        raise TumorboardError(f"No scan in {inputs} could be answered.")
    if len(rows) == 1 and rows[0].get("chosen_series"):
        screen.say(rows[0]["chosen_series"].replace(CHOICE_SEPARATOR, "\n"))
    doubted = sum(bool(row.get("needs_review")) for row in rows)
    print(
        f"{len(rows) - len(causes)} answered, {doubted} of them for review, and {len(causes)} "
        f"refused: see {out}/{TABLE_FILE}"
    )
    if lacking := sum(bool(row.get("missing_sequences")) for row in rows):
        print(f"{lacking} lacked a sequence: see the column missing_sequences.")
    for note in (note for panel in bundle.manifest.panels for note in panel.task.notes()):
        print(note)
