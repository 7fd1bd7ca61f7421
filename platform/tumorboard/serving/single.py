"""The whole service as one Ray Serve replica, which Serve starts, watches and restarts.

It listens for itself, as a trip through Serve's proxy costs more than a small model does.
"""

import asyncio
import gc
import socket
import threading
import time
from concurrent.futures import Future

import cv2
import uvicorn
import uvloop
from ray import serve

from tumorboard.inference.backends import can_use_cuda
from tumorboard.serving.access import key_for
from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.replica import Replica, deployment_options
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model


class SingleDeployment(Replica):
    def __init__(self, model: Model, address: tuple[str, int], cores: int) -> None:
        cv2.setNumThreads(0)  # each scan has a core already
        started: Future[None] = Future()
        self._service = Service(model, LocalEngine(model, cores), JobStore())
        self._thread = threading.Thread(
            target=lambda: uvloop.run(self._listen(address, started)), daemon=True
        )
        self._thread.start()
        started.result()
        gc.freeze()

    def check_health(self) -> None:
        if not self._thread.is_alive() and not self._server.should_exit:
            raise RuntimeError("The HTTP server has stopped.")

    async def drain(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        drained = asyncio.run_coroutine_threadsafe(self._service.drain(seconds), self._loop)
        if finished := await asyncio.wrap_future(drained):
            self._server.should_exit = True  # once its last replies are sent
            await asyncio.to_thread(self._thread.join, max(0, deadline - time.monotonic()))
        return finished

    async def _listen(self, address: tuple[str, int], started: Future[None]) -> None:
        try:
            app = build_app(self._service, key_for(address[0]))
            await self._service.start()
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            listener = socket.create_server(address, family=family, backlog=2048)
        except Exception as error:
            started.set_exception(error)
            return
        config = uvicorn.Config(
            app, http="httptools", ws="none", lifespan="off", log_config=None, access_log=False
        )
        self._server, self._loop = uvicorn.Server(config), asyncio.get_running_loop()
        started.set_result(None)
        await self._server.serve([listener])


def build_single(model: Model, address: tuple[str, int], cores: int) -> serve.Application:
    options = deployment_options(gpus=int(can_use_cuda()))
    return serve.deployment(SingleDeployment, name="single", **options).bind(model, address, cores)
