"""Answer POST /v1/predict until stopped."""

import re
from argparse import ArgumentParser, Namespace

from tumorboard.commands.arguments import MODEL_HELP
from tumorboard.errors import TumorboardError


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


def run(arguments: Namespace) -> None:
    import time

    from tumorboard.serving.server import serving

    replicas = {}
    for text in arguments.replicas:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d{0,2})", text)):
            raise TumorboardError(f"--replicas {text}: write STAGE=N, with N from 1 to 999.")
        replicas[match[1]] = int(match[2])
    graph = replicas if replicas or arguments.graph else None
    with serving(arguments.model, arguments.host, arguments.port, graph) as url:
        print(f"Serving at {url}. Open it, or: curl -F file=@SCAN {url}/v1/predict", flush=True)
        while True:
            time.sleep(1)
