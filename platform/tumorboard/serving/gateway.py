"""The front of the composed graph: HTTP in, and calls to the other stages out."""

from collections.abc import Mapping, Sequence
from typing import cast

from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from tumorboard.serving.access import key_for
from tumorboard.serving.engine import Engine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.limits import GRACE_SECONDS
from tumorboard.serving.remote_stages import Remote, RemoteStages
from tumorboard.serving.replica import Replica
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model

_MOST_BATCHES = 16


class Gateway(Replica):
    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self,
        model: Model,
        batches: int,
        stages: Mapping[str, DeploymentHandle],
        members: Sequence[DeploymentHandle],
        job_store: DeploymentHandle,
    ) -> None:
        """Once `batches` are under way, further requests are gathered to share their calls."""
        # Asked of Serve itself, because `serve deploy` and KubeRay choose the address.
        client = _get_global_client()
        key = key_for(client.http_config.host if client else None)
        engine = Engine(
            RemoteStages(stages, members), batches, max(batches, _MOST_BATCHES), batches
        )
        service = Service(model, engine, cast(JobStore, Remote(job_store)))
        self._app, self._service = build_app(service, key), service
        await service.start()

    async def drain(self, seconds: float) -> bool:
        return await self._service.drain(seconds)

    async def __del__(self) -> None:
        """Serve awaits this before it ends a replica. It has waited for requests, but not jobs."""
        if hasattr(self, "_service"):
            await self._service.drain(GRACE_SECONDS, fetches=False)

    async def __call__(self, request: Request) -> Response:
        reply, chunks = Response(), []

        async def collect(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply.status_code, reply.raw_headers = message["status"], message["headers"]
            chunks.append(message.get("body", b""))

        await self._app(request.scope, request.receive, collect)
        reply.body = b"".join(chunks)
        return reply
