"""The service behind the HTTP routes: the version being served, requests and background jobs."""

import asyncio
import secrets
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.exceptions import HTTPException
from starlette.requests import Request

from tumorboard.errors import StorageError
from tumorboard.inference.router import PredictOptions
from tumorboard.serving.engine import Engine, OnProgress
from tumorboard.serving.job_store import JobStore, Scanned, Served
from tumorboard.serving.limits import MAX_RUNNING_JOBS
from tumorboard.serving.replies import ErrorReply, Reply, information_on, log
from tumorboard.serving.upload_parser import UploadParser, unavailable
from tumorboard.serving.uploads import ScanRequest
from tumorboard.serving.versions import Model

STAGE_DOWN = (RayError, RayServeException, TimeoutError)
_SECONDS_BETWEEN_LOOKS = 1.0
_LOOKS_BEFORE_ANOTHER_TRY = 60
_MOST_UNSENT_EVENTS = 100_000


class Service:
    def __init__(self, model: Model, engine: Engine, job_store: JobStore) -> None:
        self._model, self._engine, self.job_store = model, engine, job_store
        self._parser, self._running_jobs = UploadParser(), 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._events: list[Scanned | Served] = []
        self._members_in_all: dict[str, int] = {}
        self.information: Reply = {}
        self.version = ""
        """As the store names it."""

    async def start(self) -> None:
        await self._take_up(await asyncio.to_thread(self._model.current))
        self._in_background(self._keep_sending_events())
        if not self._model.pinned:
            self._in_background(self._follow_the_store())

    async def health(self) -> Reply:
        try:
            await self._engine.check()
        except STAGE_DOWN:
            raise unavailable("A stage of the model is not answering.") from None
        return {"status": "ok", "version": self.information["version"]}

    async def predict(self, http: Request, options: PredictOptions, series: Sequence[str]) -> Reply:
        with self._parser.admitted() as admission:
            files = await admission.uploads(http)
            (result,) = await self._answer(ScanRequest(self.version, files, options, False, series))
        if isinstance(result, ErrorReply):
            raise _http_error(result)
        return result

    async def predict_many(
        self, http: Request, options: PredictOptions, series: Sequence[str]
    ) -> Reply:
        with self._parser.admitted() as admission:
            files = await admission.uploads(http)
            return await self._answer_many(ScanRequest(self.version, files, options, True, series))

    async def submit(self, http: Request, options: PredictOptions, series: Sequence[str]) -> Reply:
        if self._running_jobs >= MAX_RUNNING_JOBS:
            raise unavailable(f"The server is busy with {MAX_RUNNING_JOBS} jobs.")
        with ExitStack() as held:
            self._running_jobs += 1
            held.callback(self._job_ended)
            files = await held.enter_context(self._parser.admitted()).uploads(http)
            # Whoever has the id has the result, so it cannot be guessed.
            state = {"id": secrets.token_urlsafe(24), "state": "running", "progress": 0.0}
            if not await self.job_store.open_job(state):
                raise unavailable("Too many results are waiting to be fetched.")
            request = ScanRequest(self.version, files, options, True, series)
            self._in_background(self._run_job(dict(state), request, held.pop_all()))
        return state

    def note(self, event: Scanned | Served) -> None:
        if len(self._events) < _MOST_UNSENT_EVENTS:
            self._events.append(event)

    async def send_events(self) -> None:
        events, self._events = self._events, []
        await self.job_store.record(events)

    async def _answer(
        self, request: ScanRequest, on_progress: OnProgress = lambda share: None
    ) -> list[Reply | ErrorReply]:
        try:
            outcome = await self._engine.answer(request, on_progress)
        except STAGE_DOWN:
            raise unavailable("A stage of the model is not answering.") from None
        if isinstance(outcome, ErrorReply):
            raise _http_error(outcome)
        for reply in outcome:
            if not isinstance(reply, ErrorReply):
                self.note(Scanned.of(reply, self._members_in_all[request.version]))
        return outcome

    async def _answer_many(
        self, request: ScanRequest, on_progress: OnProgress = lambda share: None
    ) -> Reply:
        results = [
            {"input": one.input, "cause": one.cause} if isinstance(one, ErrorReply) else one
            for one in await self._answer(request, on_progress)
        ]
        return {"version": request.version, "results": results}

    async def _run_job(self, state: Reply, request: ScanRequest, held: ExitStack) -> None:
        with held, suppress(*STAGE_DOWN):
            work = asyncio.ensure_future(
                self._answer_many(request, lambda share: state.update(progress=min(share, 0.99)))
            )
            while not (await asyncio.wait([work], timeout=0.25))[0]:
                await self.job_store.update_job(dict(state))
            try:
                state |= work.result() | {"state": "done", "progress": 1.0}
            except HTTPException as error:
                state |= {"state": "failed", "cause": error.detail}
            await self.job_store.update_job(state)

    def _job_ended(self) -> None:
        self._running_jobs -= 1

    async def _take_up(self, current: str | None) -> None:
        """Requests go to the old version until every stage has loaded the new one."""
        bundle = await asyncio.to_thread(self._model.bundle, current)
        version, panels = str(current), bundle.manifest.panels
        await asyncio.to_thread(bundle.verify)
        await self._engine.load(version)
        weighted = (p.members[n].name for p in panels for n, w in enumerate(p.routing.weights) if w)
        self._members_in_all[version] = len({*weighted, *(n for p in panels for n in p.networks)})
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
            with suppress(*STAGE_DOWN):
                await self.send_events()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _http_error(error: ErrorReply) -> HTTPException:
    headers = {"Retry-After": "1"} if error.status == 503 else None
    return HTTPException(error.status, error.cause, headers)
