"""Score a model on labelled data, keeping apart the patients that it has seen."""

import json
from argparse import ArgumentParser, Namespace

from tumorboard import api
from tumorboard.commands.arguments import DATA_HELP, MODEL_HELP, add_json, add_settings, settings
from tumorboard.commands.clinical_arguments import add_clinical


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--against", metavar="MODEL", help="another version to compare with")
    parser.add_argument("--report", metavar="FILE.html", help="where the report goes (in --out)")
    parser.add_argument(
        "--out", metavar="DIR", help="for the report and tables (in your private folder of runs)"
    )
    parser.add_argument(
        "--group-by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each value of this column of the table, such as site",
    )
    parser.add_argument("--save-masks", action="store_true", help="write each predicted mask")
    parser.add_argument(
        "--save-overlays", action="store_true", help="draw each case's true and predicted mask"
    )
    add_json(parser)
    add_settings(parser)
    add_clinical(parser)


def run(arguments: Namespace) -> None:
    from tumorboard.bundles.store import new_version
    from tumorboard.folders import run_folder
    from tumorboard.reports.scores_text import print_evaluation
    from tumorboard.reports.screen import Screen

    evaluation = api.evaluate(
        arguments.model,
        arguments.data,
        against=arguments.against,
        report=arguments.report,
        out=arguments.out or run_folder("evaluations") / new_version(),
        group_by=arguments.group_by,
        save_masks=arguments.save_masks,
        save_overlays=arguments.save_overlays,
        quiet=False,
        **settings(arguments),
    )
    if arguments.json:
        print(json.dumps(evaluation.model_dump(), indent=1))
    else:
        print_evaluation(Screen(), evaluation)
