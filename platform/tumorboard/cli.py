"""The command line: parsing, and turning errors into messages."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from tumorboard import commands
from tumorboard.errors import TumorboardError

_MODEL_HELP = "a store, for its current version, or one version in it"
_DATA_HELP = "a folder, a table or a zip, local or s3://"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tumorboard",
        description="Train and serve a panel of brain-MRI models. For research only.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: commands.Command) -> argparse.ArgumentParser:
        added = subcommands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    demo = command(commands.demo)
    demo.add_argument("--out", default="tumorboard-demo", metavar="DIR", help="(%(default)s)")

    audit = command(commands.audit)
    audit.add_argument("data", metavar="DATA", help=_DATA_HELP)

    train = command(commands.train)
    train.add_argument("job", nargs="?", metavar="JOB.yaml")
    train.add_argument("--data", help=_DATA_HELP)
    train.add_argument("--task", help="classify or segment (every task that the data has)")
    train.add_argument("--store", help="where to publish (tumorboard-store)")
    train.add_argument("--time-limit", metavar="10m", help="for the whole command (15m)")
    train.add_argument("--cross-validate", type=int, metavar="K", help="test on K folds in turn")
    train.add_argument("--save-plan", metavar="JOB.yaml", help="write the plan, and do not train")

    predict = command(commands.predict)
    predict.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    predict.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders and zips")
    predict.add_argument("--out", required=True, metavar="DIR")
    predict.add_argument("--all-members", action="store_true", help="skip no member")
    predict.add_argument("--explain", action="store_true", help="write Grad-CAM and uncertainty")
    predict.add_argument(
        "--series",
        action="append",
        default=[],
        metavar="SERIES=SEQUENCE",
        help="say what a DICOM series holds, by its description or number: 'AX T1 POST=t1', 7=none",
    )
    predict.add_argument(
        "--pool",
        nargs="?",
        const=r"^(.*)/",
        metavar="PATTERN",
        help="also give one class for each folder, or for each match of PATTERN in the paths",
    )

    evaluate = command(commands.evaluate)
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    evaluate.add_argument("data", metavar="DATA", help=_DATA_HELP)
    evaluate.add_argument("--against", metavar="MODEL", help="another version to compare with")
    evaluate.add_argument("--report", metavar="FILE.html", help="(in your private folder of runs)")

    serve = command(commands.serve)
    serve.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    serve.add_argument("--host", default="127.0.0.1", help="(%(default)s)")
    serve.add_argument("--port", type=int, default=8000, help="(%(default)s)")
    serve.add_argument("--graph", action="store_true", help="give each stage its own replica")
    serve.add_argument(
        "--replicas",
        action="append",
        default=[],
        metavar="STAGE=N",
        help="copies of gateway, preprocess, router, fusion, members, or a member; implies --graph",
    )

    models = command(commands.models)
    models.add_argument("action", choices=["list", "promote", "rollback"])
    models.add_argument("store", metavar="STORE")
    models.add_argument("version", nargs="?", metavar="VERSION", help="the one to promote")

    doctor = command(commands.doctor)
    doctor.add_argument("--store", help="a store to check too")

    cache = command(commands.cache)
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")

    for reporting in (audit, evaluate):
        reporting.add_argument("--json", action="store_true", help="print JSON")
    for reading in (audit, train, evaluate):
        reading.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="set a key of the job file, such as reading.patient_pattern",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Also when started in the background, where the shell leaves SIGINT ignored.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # it is, under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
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
