"""Train on synthetic phantoms, serve the result and send it one scan."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", default="tumorboard-demo", metavar="DIR", help="(%(default)s)")


def run(arguments: Namespace) -> None:
    from tumorboard.demo import run_demo

    run_demo(Path(arguments.out))
