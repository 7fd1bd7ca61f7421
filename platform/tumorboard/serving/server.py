"""Starting and stopping the service."""

import logging
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from tumorboard.errors import TumorboardError
from tumorboard.folders import trim_cache
from tumorboard.pipeline.cluster import environment, private_ray
from tumorboard.serving.access import key_for
from tumorboard.serving.graph import build_graph
from tumorboard.serving.single import build_single
from tumorboard.serving.versions import Model
from tumorboard.storage import open_storage
from tumorboard.workers import usable_cores

_SETTINGS = {
    # Ray's housekeeping would otherwise take a noticeable share of a small machine.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    # Stages work on threads of their own, so Serve need not keep them from its event loop.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    # A scan or a result may be far larger than the default of 4 MB.
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),
    "OPENBLAS_NUM_THREADS": "1",
}
_APPLICATION = "tumorboard"
_SECONDS_TO_HEAR_OF_A_DRAIN = 2


@contextmanager
def serving(
    location: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    graph: Mapping[str, int] | None = None,
) -> Iterator[str]:
    """Serve on a private Ray for as long as the context lasts. Yields the URL.

    With `graph`, each stage is its own deployment, with as many replicas as that says or else one.
    If it names the gateway, Serve's proxy spreads requests over those replicas, as on a cluster.
    """
    model = Model.at(open_storage(location))
    model.bundle().verify()
    address, port = _free_address(host, port)
    key_for(address)
    proxied = "gateway" in (graph or {})
    if graph is None:
        application = build_single(model, (address, port), usable_cores())
    else:
        application = build_graph(
            model, None if proxied else (address, port), graph, usable_cores()
        )
    # Small messages are cheaper over gRPC, and volumes through Ray's shared memory.
    transport = {"RAY_SERVE_USE_GRPC_BY_DEFAULT": str(int(model.dimensions == 2))}
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        with environment(_SETTINGS | transport), private_ray():
            try:
                serve.start(
                    "HeadOnly" if proxied else "Disabled",
                    {"host": address, "port": port},
                    logging_config={"enable_access_log": False},
                )
                serve.run(application, name=_APPLICATION)
            except RuntimeError as error:
                cause = str(error).strip().splitlines()[-1]
                raise TumorboardError(f"The service did not start: {cause}") from error
            yield f"http://{f'[{address}]' if ':' in address else address}:{port}"
    finally:
        trim_cache()  # an upload that was being read when its replica ended


def drain(seconds: float) -> bool:
    """Within `serving`: admits nothing more, and says whether accepted work ended in time."""
    with suppress(RayError, RayServeException, TimeoutError):
        drains = serve.get_app_handle(_APPLICATION).broadcast("drain", seconds)
        if all(drains.results(timeout_s=seconds + _SECONDS_TO_HEAR_OF_A_DRAIN)):
            if serve.status().proxies:
                serve.delete(_APPLICATION)  # which waits until the proxy has the last replies
            return True
    return False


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
