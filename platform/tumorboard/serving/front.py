"""The replica that speaks HTTP, in either form of the service."""

import asyncio
import gc
import socket
from contextlib import suppress

import uvicorn
from ray.serve.context import _get_global_client
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from tumorboard.serving.access import key_for
from tumorboard.serving.limits import GRACE_SECONDS
from tumorboard.serving.replica import Replica
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service

Address = tuple[str, int]


class Front(Replica):
    _service: Service | None = None
    _listening: asyncio.Task[None] | None = None

    async def _start(self, service: Service, address: Address | None) -> None:
        """With an address it listens for itself, which costs far less than Serve's proxy."""
        # The proxy's host is asked of Serve, because `serve deploy` and KubeRay choose it.
        client = None if address else _get_global_client()
        host = address[0] if address else client.http_config.host if client else None
        self._app = build_app(service, key_for(host))
        await service.start()
        self._service = service
        if address:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            listener = socket.create_server(address, family=family, backlog=2048)
            config = uvicorn.Config(
                self._app,
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
            )
            self._server = uvicorn.Server(config)
            self._listening = asyncio.create_task(self._server.serve([listener]))
        gc.freeze()

    async def __call__(self, request: Request) -> Response:
        """For requests that come through the proxy."""
        reply, chunks = Response(), []

        async def collect(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply.status_code, reply.raw_headers = message["status"], message["headers"]
            chunks.append(message.get("body", b""))

        await self._app(request.scope, request.receive, collect)
        reply.body = b"".join(chunks)
        return reply

    async def check_health(self) -> None:
        if self._listening and self._listening.done() and not self._server.should_exit:
            raise RuntimeError("The HTTP server has stopped.")

    async def drain(self, seconds: float, fetches: bool = True) -> bool:
        """Whether what had been accepted was finished within `seconds`."""
        deadline = asyncio.get_running_loop().time() + seconds
        finished = not self._service or await self._service.drain(seconds, fetches)
        if finished and self._listening:
            self._server.should_exit = True  # once its last replies are sent
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await asyncio.shield(self._listening)
        return finished

    async def __del__(self) -> None:
        """Serve awaits this before it ends a replica. It has waited for requests, but not jobs."""
        await self.drain(GRACE_SECONDS, fetches=False)
