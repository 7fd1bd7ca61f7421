"""The front of the composed graph: HTTP in, and calls to the other stages out."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from ray.exceptions import RayActorError
from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from tumorboard.bundles.manifest import Manifest
from tumorboard.inference.fusion import FusionInput
from tumorboard.serving.access import key_for
from tumorboard.serving.deployments import networks_of
from tumorboard.serving.engine import MAX_BATCH, OnProgress, Outcome
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.replica import Replica
from tumorboard.serving.replies import ErrorReply, Reply
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
from tumorboard.serving.uploads import Received, ScanRequest
from tumorboard.serving.versions import Model

_SECONDS_FOR_A_CHECK = 10
_SECONDS_FOR_A_STAGE = 600


class Gateway(Replica):
    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self,
        model: Model,
        preprocess: DeploymentHandle,
        members: Sequence[DeploymentHandle],
        router: DeploymentHandle,
        fusion: DeploymentHandle,
        job_store: DeploymentHandle,
    ) -> None:
        # Asked of Serve itself, because `serve deploy` and KubeRay choose the address.
        client = _get_global_client()
        key = key_for(client.http_config.host if client else None)
        engine = GraphEngine(model, preprocess, members, router, fusion)
        service = Service(model, engine, cast(JobStore, _Remote(job_store)))
        self._app = build_app(service, key)
        await service.start()

    async def __call__(self, request: Request) -> Response:
        reply, chunks = Response(), []

        async def collect(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply.status_code, reply.raw_headers = message["status"], message["headers"]
            chunks.append(message.get("body", b""))

        await self._app(request.scope, request.receive, collect)
        reply.body = b"".join(chunks)
        return reply


class _Remote:
    """A deployment, called as if it were the object that it holds."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(_call, getattr(self._handle, method))


async def _call(stage: Any, *arguments: object) -> Any:
    """Stages keep nothing of a request, so one that died under it is simply asked again."""
    async with asyncio.timeout(_SECONDS_FOR_A_STAGE):
        try:
            return await stage.remote(*arguments)
        except RayActorError:
            return await stage.remote(*arguments)


class GraphEngine:
    def __init__(
        self,
        model: Model,
        preprocess: DeploymentHandle,
        members: Sequence[DeploymentHandle],
        router: DeploymentHandle,
        fusion: DeploymentHandle,
    ) -> None:
        self._model, self._members = model, members
        self._preprocess, self._router, self._fusion = preprocess, router, fusion
        self._stages: list[Any] = [preprocess, *members, router, fusion]
        self._manifests: dict[str, Manifest] = {}

    async def load(self, version: str) -> None:
        self._manifests[version] = (await asyncio.to_thread(self._model.bundle, version)).manifest
        # The first call waits for a replica. Those that start later load what they are asked for.
        await asyncio.gather(*(stage.load.remote(version) for stage in self._stages))
        await asyncio.gather(*(s.broadcast("load", version).results_async() for s in self._stages))

    async def check(self) -> None:
        async with asyncio.timeout(_SECONDS_FOR_A_CHECK):
            await asyncio.gather(*(stage.ready.remote() for stage in self._stages))

    async def answer(self, request: ScanRequest, on_progress: OnProgress) -> Outcome:
        received = await _call(self._preprocess, request)
        if isinstance(received, ErrorReply):
            return received
        room, steps, done = asyncio.Semaphore(MAX_BATCH), 1 + 3 * len(received), 0

        def advance() -> None:
            nonlocal done
            done += 1
            on_progress(done / steps)

        async def one(scan: Received | ErrorReply) -> Reply | ErrorReply:
            if isinstance(scan, ErrorReply):
                return scan
            async with room:
                reply = await self._consult(request, scan, advance)
            name = scan.prepared.origin.name
            return replace(reply, input=name) if isinstance(reply, ErrorReply) else reply

        advance()
        return await asyncio.gather(*map(one, received))

    async def _consult(
        self, request: ScanRequest, scan: Received, advance: Callable[[], None]
    ) -> Reply | ErrorReply:
        version, prepared = request.version, scan.prepared
        manifest = self._manifests[version]
        networks, member_outputs = networks_of(manifest), dict[str, Any]()

        async def run_waiting(images: Mapping[str, np.ndarray]) -> ErrorReply | None:
            calls = (
                _call(
                    self._members[networks.index(name) % len(self._members)], (version, name, one)
                )
                for name, one in images.items()
            )
            member_outputs.update(zip(images, await asyncio.gather(*calls), strict=True))
            advance()
            return next(
                (one for one in member_outputs.values() if isinstance(one, ErrorReply)), None
            )

        first = {n: prepared.images[p.task.name] for p in manifest.panels for n in p.first_wave}
        if error := await run_waiting(first):
            return error
        decisions = await _call(
            self._router, version, prepared.descriptors, member_outputs, request.options
        )
        if isinstance(decisions, ErrorReply):
            return decisions
        further = {
            name: decision.part_of(prepared.images[task])
            for task, decision in decisions.items()
            for name in decision.further
        }
        if error := await run_waiting(further):
            return error
        images = prepared.images if request.options.explain else None
        fusion_input = FusionInput(prepared.origin, member_outputs, decisions, images)
        reply = await _call(self._fusion, version, fusion_input, scan.grey)
        advance()
        return reply
