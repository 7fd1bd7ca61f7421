"""The page, its files, the route that only it needs, and /docs."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import jinja2
from fastapi import FastAPI, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import FiniteFloat
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.scans.midline import Plane
from tumorboard.serving import schemas
from tumorboard.serving.measure import measure
from tumorboard.serving.replies import ErrorReply, or_error
from tumorboard.serving.service import Service

STATIC_PREFIX = "/static/"
_FOLDER = Path(__file__).with_name("pages")
_PAGES = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True)
# NiiVue keeps its font in a data URL.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)
_EXAMPLE_FILES = {
    "/v1/batch": ["one.png", "two.png"],
    "/v1/jobs": ["study.zip"],
    "/v1/measure": ["mask.nii.gz"],
}
InPixels = Annotated[
    bool, Query(description="Ignore the file's spacing, as for the mask of a plain picture.")
]
Midline = Annotated[
    list[FiniteFloat] | None,
    Query(
        min_length=4,
        max_length=4,
        description="Repeat for the four numbers of `view.midline`, to get each lesion's side.",
    ),
]


def add_page_routes(app: FastAPI, service: Service, route: Callable[..., dict[str, Any]]) -> None:
    """`route` gives the arguments that describe a route's reply, errors and upload."""
    files, one_at_a_time = StaticFiles(directory=_FOLDER / "static"), asyncio.Lock()

    @app.post("/v1/measure", **route(schemas.Measured, upload=True))
    async def measure_mask(
        request: Request, in_pixels: InPixels = False, midline: Midline = None
    ) -> Any:
        """Measure one mask that holds the model's labels, such as a corrected one."""
        scheme = next(filter(None, (task["scheme"] for task in service.information["tasks"])), None)
        if scheme is None:
            raise HTTPException(422, "This model draws no masks, so it has no regions to measure.")
        plane = cast(Plane, tuple(midline)) if midline else None
        async with service.uploads(request) as uploads, one_at_a_time:
            work = partial(measure, uploads, MaskScheme.model_validate(scheme), in_pixels, plane)
            reply = await asyncio.to_thread(or_error, work)
        if isinstance(reply, ErrorReply):
            raise HTTPException(reply.status, reply.cause)
        return JSONResponse(reply)

    @app.get("/", include_in_schema=False)
    async def page() -> Any:
        return _html("page.html")

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Any:
        address = str(request.base_url).rstrip("/")
        return _html("docs.html", api=app.openapi(), address=address, example=_example)

    @app.get(STATIC_PREFIX + "{path:path}", include_in_schema=False)
    async def static(path: str, request: Request) -> Any:
        response = await files.get_response(path, request.scope)
        response.headers["Cache-Control"] = "no-cache"  # or an upgrade would mix old and new
        return response


def _example(method: str, path: str, route: dict[str, Any]) -> str:
    """A curl command for one route of the OpenAPI document."""
    words = ["curl"]
    if "security" in route:
        words.append('-H "Authorization: Bearer $KEY"')
    if "requestBody" in route:
        words += (f"-F file=@{name}" for name in _EXAMPLE_FILES.get(path, ["scan.png"]))
    elif method != "get":
        words.append(f"-X {method.upper()}")
    return " ".join([*words, '"$URL' + re.sub(r"\{\w+\}", "$JOB", path) + '"'])


def _html(template: str, **values: object) -> HTMLResponse:
    content = _PAGES.get_template(template).render(values)
    return HTMLResponse(content, headers={"Content-Security-Policy": _POLICY})
