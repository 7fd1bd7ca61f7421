"""The whole service as one Ray Serve replica, which Serve starts, watches and restarts.

It listens for itself, as a trip through Serve's proxy costs more than a small model does.
"""

import gc
import socket
import threading
from concurrent.futures import Future

import cv2
import uvicorn
import uvloop
from ray import serve

from tumorboard.serving.access import key_for
from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.replica import DEPLOYMENT, Replica
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model


class SingleDeployment(Replica):
    def __init__(self, model: Model, address: tuple[str, int], cores: int) -> None:
        cv2.setNumThreads(0)  # each scan has a core already
        started: Future[None] = Future()
        service = Service(model, LocalEngine(model, cores), JobStore())
        self._thread = threading.Thread(
            target=lambda: uvloop.run(_listen(service, address, started)), daemon=True
        )
        self._thread.start()
        started.result()
        gc.freeze()

    def check_health(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("The HTTP server has stopped.")


async def _listen(service: Service, address: tuple[str, int], started: Future[None]) -> None:
    try:
        app = build_app(service, key_for(address[0]))
        await service.start()
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        listener = socket.create_server(address, family=family, backlog=2048)
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(None)
    config = uvicorn.Config(
        app, http="httptools", ws="none", lifespan="off", log_config=None, access_log=False
    )
    await uvicorn.Server(config).serve([listener])


def build_single(model: Model, address: tuple[str, int], cores: int) -> serve.Application:
    return serve.deployment(SingleDeployment, name="single", **DEPLOYMENT).bind(
        model, address, cores
    )
