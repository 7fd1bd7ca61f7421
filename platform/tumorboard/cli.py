"""The command line: parsing, and turning errors into messages."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from tumorboard.commands import COMMANDS
from tumorboard.errors import TumorboardError
from tumorboard.installation import missing_packages_explained


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tumorboard",
        description="Train and serve a panel of brain-MRI models. For research only.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"tumorboard.commands.{name}")
        added = subcommands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(added)
        added.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Also when started in the background, where the shell leaves SIGINT ignored.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # it is, under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with missing_packages_explained():
            arguments.run(arguments)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except TumorboardError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"error: {place}{error.strerror or error}", file=sys.stderr)
        return 1
    return 0
