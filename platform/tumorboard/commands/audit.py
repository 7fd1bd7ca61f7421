"""Report a data set's layout, problems, duplicates and leaks."""

import json
from argparse import ArgumentParser, Namespace

from tumorboard import api
from tumorboard.commands.arguments import DATA_HELP, add_json, add_settings, settings
from tumorboard.commands.clinical_arguments import add_clinical


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_json(parser)
    add_settings(parser)
    add_clinical(parser)


def run(arguments: Namespace) -> None:
    from tumorboard.reports.audit_text import print_audit
    from tumorboard.reports.screen import Screen

    audited = api.audit(arguments.data, quiet=False, **settings(arguments))
    if arguments.json:
        print(json.dumps(audited.to_json(), indent=1))
    else:
        print_audit(audited, Screen().console)
