"""Answer POST /v1/predict until stopped."""

import re
import signal
import sys
import time
from argparse import ArgumentParser, Namespace

from tumorboard.commands.arguments import MODEL_HELP
from tumorboard.errors import TumorboardError
from tumorboard.serving.limits import GRACE_SECONDS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--host", default="127.0.0.1", help="(%(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="(%(default)s)")
    parser.add_argument("--graph", action="store_true", help="give each stage its own replica")
    parser.add_argument(
        "--replicas",
        action="append",
        default=[],
        metavar="STAGE=N",
        help="copies of gateway, preprocess, router, fusion, members, or a member; implies --graph",
    )
    parser.add_argument(
        "--grace",
        type=float,
        default=GRACE_SECONDS,
        metavar="SECONDS",
        help="how long accepted work may go on after SIGTERM (%(default)s)",
    )


def run(arguments: Namespace) -> None:
    from tumorboard.serving.server import drain, serving

    if not 0 <= arguments.grace <= 86_400:
        raise TumorboardError(f"--grace {arguments.grace}: give from 0 to 86400 seconds.")
    replicas = {}
    for text in arguments.replicas:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d{0,2})", text)):
            raise TumorboardError(f"--replicas {text}: write STAGE=N, with N from 1 to 999.")
        replicas[match[1]] = int(match[2])
    graph = replicas if replicas or arguments.graph else None
    with serving(arguments.model, arguments.host, arguments.port, graph) as url:
        terminations: list[int] = []
        # Ctrl-C still stops at once, also in a drain.
        signal.signal(signal.SIGTERM, lambda number, frame: terminations.append(number))
        print(f"Serving at {url}. Open it, or: curl -F file=@SCAN {url}/v1/predict", flush=True)
        while not terminations:
            time.sleep(0.05)
        print(f"Finishing accepted work, for up to {arguments.grace:g} s.", flush=True)
        if not drain(arguments.grace):
            print("Some accepted work did not finish. --grace gives it longer.", file=sys.stderr)
    print("Stopped.", file=sys.stderr)
