"""The HTTP front of the graph."""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message

from tumorboard.serving.replica import Replica
from tumorboard.serving.replies import Refusal
from tumorboard.serving.uploads import Upload

MAX_UPLOAD_BYTES = 2**30
MAX_UPLOAD_FILES = 5000
MAX_REQUESTS = 64


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Gateway(Replica):
    def __init__(
        self,
        version: str,
        key: bytes | None,
        preprocess: DeploymentHandle,
        members: Mapping[str, tuple[str, DeploymentHandle]],
        first_wave: Sequence[str],
        router: DeploymentHandle,
        fusion: DeploymentHandle,
    ) -> None:
        """`members` has each one's task and handle; `key` is the digest of the API key.

        The first wave runs on every scan. The other members run if the router asks for them.
        """
        self._version, self._key = version, key
        self._preprocess, self._members, self._first_wave = preprocess, members, first_wave
        self._router, self._fusion = router, fusion
        self._in_flight = 0

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            return JSONResponse(await self._route(request))
        except HTTPException as error:
            return JSONResponse({"cause": error.detail}, error.status_code, error.headers)

    async def _route(self, request: Request) -> object:
        routes = {"/healthz": ("GET", self._health), "/v1/predict": ("POST", self._predict)}
        if request.url.path not in routes:
            raise HTTPException(404, "There is POST /v1/predict and GET /healthz.")
        method, handler = routes[request.url.path]
        if request.method != method:
            raise HTTPException(405, f"Use {method}.", {"Allow": method})
        try:
            return await handler(request)
        except (RayError, RayServeException, TimeoutError):
            raise _unavailable("A stage of the model is not answering.") from None

    async def _health(self, request: Request) -> object:
        members = [handle for _, handle in self._members.values()]
        stages = [self._preprocess, *members, self._router, self._fusion]
        async with asyncio.timeout(10):
            await asyncio.gather(*(stage.ready.remote() for stage in stages))
        return {"status": "ok", "version": self._version}

    async def _predict(self, request: Request) -> object:
        sent = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._key and not secrets.compare_digest(key_digest(sent), self._key):
            cause = "Send the API key in the header `Authorization: Bearer KEY`."
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
        if self._in_flight >= MAX_REQUESTS:
            raise _unavailable(f"The server is busy with {MAX_REQUESTS} requests.")
        self._in_flight += 1
        try:
            return await self._consult(await _uploads(request))
        finally:
            self._in_flight -= 1

    async def _consult(self, files: list[Upload]) -> object:
        prepared = _accepted(await self._preprocess.remote(files))

        def ask(name: str) -> Any:
            task, member = self._members[name]
            return member.remote(prepared.images[task])

        asked = {name: ask(name) for name in self._first_wave}
        weights = await self._router.remote(prepared.descriptors)
        asked |= {name: ask(name) for name in self._members.keys() & weights.keys() - asked.keys()}
        opinions = dict(zip(asked, await asyncio.gather(*asked.values()), strict=True))
        return _accepted(await self._fusion.remote(prepared.origin, opinions, weights))


def _accepted(result: Any) -> Any:
    if isinstance(result, Refusal):
        raise HTTPException(result.status, result.cause)
    return result


def _unavailable(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


async def _uploads(request: Request) -> list[Upload]:
    too_large = HTTPException(413, f"An upload may have at most {MAX_UPLOAD_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > MAX_UPLOAD_BYTES:
            raise too_large
        return message

    try:
        async with Request(request.scope, receive).form(max_files=MAX_UPLOAD_FILES) as form:
            files = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
            uploads = [(file.filename or "", await file.read()) for file in files]
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from None
    if not uploads:
        raise HTTPException(400, "Send the scan as the multipart field `file`: -F file=@scan.png")
    return uploads
