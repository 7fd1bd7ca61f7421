"""Measure how each lesion changed between two studies of one patient."""

import json
from argparse import ArgumentParser, Namespace

from tumorboard import api
from tumorboard.commands.arguments import MODEL_HELP, add_json

_STUDY_HELP = "study: a file, a folder or a zip"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("before", metavar="BEFORE", help=f"the earlier {_STUDY_HELP}")
    parser.add_argument("after", metavar="AFTER", help=f"the later {_STUDY_HELP}")
    parser.add_argument("--out", metavar="DIR", help="write a picture, both masks and JSON here")
    parser.add_argument(
        "--different-patients",
        action="store_true",
        help="go on even if the patients' ids or brains differ",
    )
    for when in ("before", "after"):
        parser.add_argument(
            f"--series-{when}",
            action="append",
            default=[],
            metavar="SERIES=SEQUENCE",
            help=f"as predict's --series, for {when.upper()}",
        )
    add_json(parser)


def run(arguments: Namespace) -> None:
    from tumorboard.comparison.compare import NOTE
    from tumorboard.comparison.text import lines_of
    from tumorboard.scans.acquisition import parse_overrides

    comparison = api.compare(
        arguments.model,
        arguments.before,
        arguments.after,
        different_patients=arguments.different_patients,
        series_before=parse_overrides(arguments.series_before),
        series_after=parse_overrides(arguments.series_after),
    )
    if arguments.out:
        comparison.save(arguments.out)
    if arguments.json:
        print(json.dumps(comparison.to_json(), indent=1))
        return
    if comparison.days is not None:
        print(f"The studies are {comparison.days} days apart.")
    lines = [
        *lines_of(comparison.regions),
        *(f"{name}: not assessable. {why}" for name, why in comparison.not_assessable.items()),
        *(f"Needs review. {why}" for why in comparison.review_reasons),
        f"See {arguments.out}/comparison.png" if arguments.out else "For a picture, add --out DIR.",
        NOTE,
    ]
    print("\n".join(lines))
