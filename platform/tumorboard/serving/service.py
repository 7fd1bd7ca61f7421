"""The service behind the HTTP routes: the version being served, requests and background jobs."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tumorboard.bundles.manifest import Panel
from tumorboard.errors import StorageError
from tumorboard.inference.router import PredictOptions
from tumorboard.serving.engine import Engine, OnProgress
from tumorboard.serving.job_store import JobStore, Scanned, Served
from tumorboard.serving.jobs import JobRunner
from tumorboard.serving.pooling import pooled_by_folder
from tumorboard.serving.replies import ErrorReply, Reply, answers_of, information_on, log
from tumorboard.serving.stages import STAGE_DOWN, StageDownError
from tumorboard.serving.upload_parser import UploadParser, unavailable
from tumorboard.serving.uploads import ScanRequest, Upload
from tumorboard.serving.versions import Model

Result = TypeVar("Result")
_CLIENT_DEPARTED = 499
_SECONDS_BETWEEN_LOOKS_IN_A_DRAIN = 0.1
_SECONDS_BETWEEN_LOOKS = 1.0
_LOOKS_BEFORE_ANOTHER_TRY = 60
_MOST_UNSENT_EVENTS = 100_000


class _Version(NamedTuple):
    panels: Sequence[Panel]
    members_in_all: int


class Service:
    def __init__(self, model: Model, engine: Engine, job_store: JobStore) -> None:
        self._model, self._engine, self.job_store = model, engine, job_store
        self._parser, self._jobs, self._draining = UploadParser(), JobRunner(job_store), False
        self._tasks: set[asyncio.Task[None]] = set()
        self._events: list[Scanned | Served] = []
        self._versions: dict[str, _Version] = {}
        self.information: Reply = {}
        self.version = ""
        """As the store names it."""

    async def start(self) -> None:
        await self._take_up(await asyncio.to_thread(self._model.current))
        self._in_background(self._keep_sending_events())
        if not self._model.pinned:
            self._in_background(self._follow_the_store())

    async def drain(self, seconds: float, fetches: bool = True) -> bool:
        """Admits nothing more, and says whether what it had accepted ended within `seconds`.

        With `fetches`, that includes the fetching of results, which are about to be lost.
        """
        self._draining = True
        try:
            async with asyncio.timeout(seconds):
                while self._parser.admissions or (
                    fetches and await self.job_store.awaits_a_fetch()
                ):
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_IN_A_DRAIN)
        except (TimeoutError, StageDownError):
            return not self._parser.admissions
        return True

    async def health(self) -> Reply:
        self._refuse_in_a_drain()
        await self._engine.stages.check()
        return {"status": "ok", "version": self.information["version"]}

    @asynccontextmanager
    async def uploads(self, http: Request) -> AsyncIterator[list[Upload]]:
        """The request's files. Meanwhile it counts against the limits and holds up a drain."""
        self._refuse_in_a_drain()
        with self._parser.admitted() as admission:
            yield await admission.uploads(http)

    async def predict(self, http: Request, options: PredictOptions, series: Sequence[str]) -> Reply:
        async with self.uploads(http) as files:
            request = ScanRequest(self.version, files, options, False, series)
            (result,) = await _while_connected(http, self._answer(request))
        if isinstance(result, ErrorReply):
            raise _http_error(result)
        return result

    async def predict_many(
        self, http: Request, options: PredictOptions, series: Sequence[str], pool: bool
    ) -> Reply:
        async with self.uploads(http) as files:
            request = self._many(files, options, series, pool)
            return await _while_connected(http, self._answer_many(request, pool))

    async def submit(
        self, http: Request, options: PredictOptions, series: Sequence[str], pool: bool
    ) -> Reply:
        self._jobs.require_room()
        async with AsyncExitStack() as held:
            files = await held.enter_async_context(self.uploads(http))
            request = self._many(files, options, series, pool)
            return await self._jobs.start(partial(self._answer_many, request, pool), held)

    def note(self, event: Scanned | Served) -> None:
        if len(self._events) < _MOST_UNSENT_EVENTS:
            self._events.append(event)

    async def send_events(self) -> None:
        events, self._events = self._events, []
        await self.job_store.record(events)

    def _refuse_in_a_drain(self) -> None:
        if self._draining:
            raise unavailable("The server is shutting down.")

    def _many(
        self, files: list[Upload], options: PredictOptions, series: Sequence[str], pool: bool
    ) -> ScanRequest:
        panels = self._versions[self.version].panels
        if pool and not any("label" in panel.task.columns for panel in panels):
            raise HTTPException(400, "`pool` joins the classes of slices; this model gives none.")
        return ScanRequest(self.version, files, options, True, series)

    async def _answer(
        self, request: ScanRequest, on_progress: OnProgress = lambda share: None
    ) -> list[Reply | ErrorReply]:
        try:
            outcome = await self._engine.answer(request, on_progress)
        except StageDownError:
            raise unavailable(STAGE_DOWN) from None
        if isinstance(outcome, ErrorReply):
            raise _http_error(outcome)
        for reply in outcome:
            if not isinstance(reply, ErrorReply):
                self.note(Scanned.of(reply, self._versions[request.version].members_in_all))
        return outcome

    async def _answer_many(
        self, request: ScanRequest, pool: bool, on_progress: OnProgress = lambda share: None
    ) -> Reply:
        outcomes = await self._answer(request, on_progress)
        body = answers_of(request.version, outcomes)
        if pool:
            answers = (one for one in outcomes if not isinstance(one, ErrorReply))
            panels = self._versions[request.version].panels
            body["pooled"] = pooled_by_folder(panels, request.files, answers)
        return body

    async def _take_up(self, current: str | None) -> None:
        """Requests go to the old version until every stage has loaded the new one."""
        bundle = await asyncio.to_thread(self._model.bundle, current)
        version, panels = str(current), bundle.manifest.panels
        await asyncio.to_thread(bundle.verify)
        await self._engine.load(bundle, version)
        weighted = (p.members[n].name for p in panels for n, w in enumerate(p.routing.weights) if w)
        members = {*weighted, *(name for panel in panels for name in panel.networks)}
        self._versions[version] = _Version(panels, len(members))
        self.information = information_on(bundle.manifest) | {"refused_version": None}
        self.version = version

    async def _follow_the_store(self) -> None:
        refused, looks = None, 0
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            looks, current = looks + 1, None
            try:
                current = await asyncio.to_thread(self._model.current)
                if current in (None, self.version):
                    self.information["refused_version"] = refused = None
                elif current != refused or looks % _LOOKS_BEFORE_ANOTHER_TRY == 0:
                    await self._take_up(current)
            except StorageError:
                continue  # what is loaded goes on serving
            except Exception as error:
                log.error("Version %s was refused, and %s stays: %s", current, self.version, error)
                self.information["refused_version"] = refused = current

    async def _keep_sending_events(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            with suppress(StageDownError):
                await self.send_events()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


async def _while_connected(http: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """For a request that has been read, so that the next thing heard of it is its end."""
    answer, departure = asyncio.create_task(work), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([answer, departure], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(_CLIENT_DEPARTED, "The client closed its connection.")
        return answer.result()
    finally:
        answer.cancel()
        departure.cancel()


def _http_error(error: ErrorReply) -> HTTPException:
    headers = {"Retry-After": "1"} if error.status == 503 else None
    return HTTPException(error.status, error.cause, headers)
