"""Train a panel of models and publish it to a store."""

from argparse import ArgumentParser, Namespace

from tumorboard import api
from tumorboard.commands.arguments import DATA_HELP, add_settings, settings
from tumorboard.commands.clinical_arguments import add_clinical


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB.yaml")
    parser.add_argument("--data", help=DATA_HELP)
    parser.add_argument("--task", help="classify or segment (every task that the data has)")
    parser.add_argument("--store", help="where to publish (tumorboard-store)")
    parser.add_argument("--time-limit", metavar="10m", help="for the whole command (15m)")
    parser.add_argument("--cross-validate", type=int, metavar="K", help="test on K folds in turn")
    parser.add_argument("--save-plan", metavar="JOB.yaml", help="write the plan, and do not train")
    add_settings(parser)
    add_clinical(parser)


def run(arguments: Namespace) -> None:
    options = {
        key: getattr(arguments, key)
        for key in ("data", "task", "store", "time_limit", "cross_validate")
    }
    given = {key: value for key, value in options.items() if value is not None}
    if arguments.save_plan:
        api.plan(arguments.save_plan, arguments.job, **settings(arguments) | given)
    else:
        api.train(arguments.job, **settings(arguments) | given)
