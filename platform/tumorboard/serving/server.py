"""Starting and stopping the service."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ray import serve

from tumorboard.bundles.store import open_bundle
from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.pipeline.cluster import environment, private_ray
from tumorboard.serving.graph import build_graph

API_KEY_VARIABLE = "TUMORBOARD_API_KEY"


def api_key() -> str | None:
    return os.environ.get(API_KEY_VARIABLE)


@contextmanager
def serving(
    model: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    replicas: Mapping[str, int] | None = None,
) -> Iterator[str]:
    """Serve on a private Ray for as long as the context lasts. Yields the URL."""
    bundle = open_bundle(model)
    bundle.verify()
    key = api_key()
    address, port = _free_address(host, port)
    if not key and not ipaddress.ip_address(address).is_loopback:
        raise TumorboardError(
            f"Serving on {host} lets others reach the model. Set {API_KEY_VARIABLE} to a secret "
            "that they must send, or serve on 127.0.0.1."
        )
    graph = build_graph(bundle, replicas or {}, key)
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    # Uploads go in a folder of this service's own, so that none outlives it.
    with scratch_folder() as home, environment({"TUMORBOARD_HOME": str(home)}), private_ray():
        quiet = {"enable_access_log": False}
        try:
            serve.start(http_options={"host": address, "port": port}, logging_config=quiet)
            serve.run(graph, name="tumorboard")
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise TumorboardError(f"The service did not start: {cause}") from error
        yield f"http://{f'[{address}]' if ':' in address else address}:{port}"


def _free_address(host: str, port: int) -> tuple[str, int]:
    """Port 0 becomes a port that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
            return trial.getsockname()[:2]
    except (OSError, OverflowError) as error:
        raise TumorboardError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from error
