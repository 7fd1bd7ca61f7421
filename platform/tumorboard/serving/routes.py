"""The HTTP interface."""

import hashlib
import secrets
import time
from importlib import metadata
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tumorboard.inference.router import PredictOptions
from tumorboard.serving import limits, schemas
from tumorboard.serving.job_store import Served
from tumorboard.serving.page_routes import STATIC_PREFIX, add_page_routes
from tumorboard.serving.service import Service
from tumorboard.serving.stages import STAGE_DOWN, StageDownError
from tumorboard.serving.upload_parser import unavailable

_OPEN = ("/", "/docs", "/openapi.json", "/healthz", "/livez")
_BARE = ("Not Found", "Method Not Allowed")
_FILES = {"type": "array", "minItems": 1, "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": ["file"], "properties": {"file": _FILES}}
_MEANINGS = {
    400: "The body has no field `file` or came too slowly, or a parameter is wrong.",
    401: "The API key is missing or wrong.",
    404: "There is no such job, or its result has expired.",
    413: f"Over {limits.MAX_UPLOAD_BYTES:,} bytes, or past a limit on files or scans.",
    422: "Not a scan, cut off, or not what the model takes.",
    503: "The queue is full, a stage is down or the server is stopping. See Retry-After.",
}
AllMembers = Annotated[bool, Query(description="Run every member, whatever the router would skip.")]
Explain = Annotated[bool, Query(description="Add Grad-CAM, uncertainty maps and similar cases.")]
Rtstruct = Annotated[bool, Query(description="For DICOM input, add the mask as an RTSTRUCT.")]
Series = Annotated[
    tuple[str, ...],
    Query(description="What a DICOM series holds, by description or number: `7=t1ce`. May repeat."),
]
Pool = Annotated[
    bool,
    Query(description="Add one class for the slices in each folder. Loose files count as one."),
]


async def _options(
    all_members: AllMembers = False, explain: Explain = False, rtstruct: Rtstruct = False
) -> PredictOptions:
    return PredictOptions(all_members, explain, rtstruct=rtstruct)


Options = Annotated[PredictOptions, Depends(_options)]


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _route(model: Any, *statuses: int, upload: bool = False) -> dict[str, Any]:
    """Bodies are read by the service within its limits, and only described here."""
    extra: dict[str, Any] = {"security": [{"key": []}, {}]}
    if upload:
        statuses += (400, 413, 422)
        content = {"multipart/form-data": {"schema": _FORM}}
        extra["requestBody"] = {"required": True, "content": content}
    problems = {
        status: {"model": schemas.Problem, "description": _MEANINGS[status]}
        for status in (*statuses, 401, 503)
    }
    return {"response_model": model, "responses": problems, "openapi_extra": extra}


def build_app(service: Service, key: bytes | None) -> ASGIApp:
    """`key` is the digest of the API key."""
    app = FastAPI(
        title="Tumorboard",
        description="For research only. This is not a medical device.",
        version=metadata.version("tumorboard"),
        docs_url=None,
        redoc_url=None,
    )

    @app.post("/v1/predict", **_route(schemas.Answer, upload=True))
    async def predict(request: Request, options: Options, series: Series = ()) -> Any:
        """Answer for one scan. Repeat `file` for its sequences or DICOM slices, or send a zip."""
        return JSONResponse(await service.predict(request, options, series))

    @app.post("/v1/batch", **_route(schemas.Answers, upload=True))
    async def batch(
        request: Request, options: Options, series: Series = (), pool: Pool = False
    ) -> Any:
        """Answer for each scan among many files. A bad one stops no other."""
        return JSONResponse(await service.predict_many(request, options, series, pool))

    @app.post("/v1/jobs", status_code=202, **_route(schemas.JobState, upload=True))
    async def submit(
        request: Request, options: Options, series: Series = (), pool: Pool = False
    ) -> Any:
        """Start a batch in the background, as suits volumes and DICOM studies."""
        state = await service.submit(request, options, series, pool)
        return JSONResponse(state, 202, {"Location": f"/v1/jobs/{state['id']}"})

    @app.get("/v1/jobs/{name}", **_route(schemas.JobState, 404, 422))
    async def job(name: str) -> Any:
        """A job's progress, and its results once it is done."""
        if (content := await service.job_store.job(name)) is None:
            raise HTTPException(404, _MEANINGS[404])
        return Response(content, media_type="application/json")

    @app.delete("/v1/jobs/{name}", status_code=204, **_route(None, 404, 422))
    async def delete_job(name: str) -> None:
        """Stop a job, or delete its results before they expire."""
        if not await service.job_store.delete_job(name):
            raise HTTPException(404, _MEANINGS[404])

    @app.get("/v1/model", **_route(schemas.ModelInformation))
    async def model() -> Any:
        """The version being served: its tasks, members and test scores."""
        return JSONResponse(service.information)

    @app.get("/metrics", response_class=PlainTextResponse, **_route(None))
    async def metrics() -> Any:
        """Prometheus metrics."""
        await service.send_events()
        return Response(await service.job_store.metrics(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", response_model=schemas.Health, responses={503: {"model": schemas.Problem}})
    async def health() -> Any:
        """For a readiness probe: 200 while every stage answers and the server is not stopping."""
        return JSONResponse(await service.health())

    @app.get("/livez", response_model=schemas.Health)
    async def alive() -> Any:
        """For a liveness probe: 200 for as long as the server answers at all."""
        return JSONResponse({"status": "ok", "version": service.information["version"]})

    add_page_routes(app, service, _route)
    app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for kind in (HTTPException, RequestValidationError, StageDownError):
        app.add_exception_handler(kind, _problem)
    return _AccessMiddleware(app, service, key)


async def _problem(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = HTTPException(400, f"`{first['loc'][-1]}`: {first['msg']}.")
    elif not isinstance(error, HTTPException):
        error = unavailable(STAGE_DOWN)
    cause = f"{error.detail}. /docs lists the routes." if error.detail in _BARE else error.detail
    return JSONResponse({"cause": cause}, error.status_code, error.headers)


class _AccessMiddleware:
    """Checks the key before any of the body is read, and times the request."""

    def __init__(self, app: ASGIApp, service: Service, key: bytes | None) -> None:
        self._app, self._service, self._key = app, service, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, app = time.monotonic(), self._app
        if self._key and scope["path"] not in _OPEN and not scope["path"].startswith(STATIC_PREFIX):
            sent = Request(scope).headers.get("authorization", "").removeprefix("Bearer ")
            if not secrets.compare_digest(key_digest(sent), self._key):
                cause = "Send the API key in the header `Authorization: Bearer KEY`."
                app = JSONResponse({"cause": cause}, 401, {"WWW-Authenticate": "Bearer"})

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, as the path itself may hold a job's id or anything else.
                route = getattr(scope.get("route"), "path", "other")
                self._service.note(Served(route, message["status"], time.monotonic() - started))
            await send(message)

        await app(scope, receive, noting)
