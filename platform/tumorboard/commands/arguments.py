"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import Any

MODEL_HELP = "a store (for its current version), one version in it, or an exported file"
DATA_HELP = "a folder, a table or a zip, local or s3://"


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set a key of the job file, such as reading.patient_pattern",
    )


def settings(arguments: Namespace) -> dict[str, Any]:
    from tumorboard.job import parse_setting

    return dict(map(parse_setting, arguments.set))
