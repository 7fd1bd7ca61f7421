"""The service over real HTTP, in a thread of this process."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.routes import build_app, key_digest
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model
from tumorboard.storage import Folder

RELEASED = Path(__file__).parents[1] / "released/format_1"


def released(kind):
    return next((RELEASED / kind / "store").glob("2*"))


@contextmanager
def served(bundle, key=None):
    model = Model.at(Folder(bundle))
    service = Service(model, LocalEngine(model, cores=1), JobStore())
    app = build_app(service, key and key_digest(key))
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    started = Future()

    async def run(listener):
        try:
            started.set_result(await service.start())
        except Exception as error:
            started.set_exception(error)
        else:
            await server.serve([listener])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=lambda: asyncio.run(run(listener)), daemon=True)
        thread.start()
        started.result()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
