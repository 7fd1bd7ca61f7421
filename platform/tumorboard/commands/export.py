"""Save a model as one file, which can be given as MODEL."""

from argparse import ArgumentParser, Namespace

from tumorboard import api
from tumorboard.commands.arguments import MODEL_HELP


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("file", metavar="FILE", help="a new file, local or s3://: model.tumorboard")


def run(arguments: Namespace) -> None:
    version = api.export_model(arguments.model, arguments.file)
    print(f"Saved version {version} as {arguments.file}.")
