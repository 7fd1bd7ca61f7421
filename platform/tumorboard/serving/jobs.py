"""Running batches in the background, and keeping the job store told how they stand."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from starlette.exceptions import HTTPException

from tumorboard.serving.engine import OnProgress
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.limits import MAX_RUNNING_JOBS
from tumorboard.serving.replies import Reply, error_reply
from tumorboard.serving.stages import StageDownError
from tumorboard.serving.upload_parser import unavailable

Work = Callable[[OnProgress], Coroutine[Any, Any, Reply]]
_SECONDS_BETWEEN_UPDATES = 0.25


class JobRunner:
    def __init__(self, store: JobStore) -> None:
        self._store, self._running = store, 0
        self._tasks: set[asyncio.Task[None]] = set()

    def require_room(self) -> None:
        if self._running >= MAX_RUNNING_JOBS:
            raise unavailable(f"The server is busy with {MAX_RUNNING_JOBS} jobs.")

    async def start(self, work: Work, held: AsyncExitStack) -> Reply:
        """The job's first state. What is `held` is released when it ends."""
        self.require_room()
        self._running += 1
        held.callback(self._ended)
        if (state := await self._store.open_job()) is None:
            raise unavailable("Too many results are waiting to be fetched.")
        self._tasks.add(task := asyncio.create_task(self._run(dict(state), work, held.pop_all())))
        task.add_done_callback(self._tasks.discard)
        return state

    def _ended(self) -> None:
        self._running -= 1

    async def _run(self, state: Reply, work: Work, held: AsyncExitStack) -> None:
        async with held:
            task = asyncio.create_task(work(lambda share: state.update(progress=share)))
            held.callback(task.cancel)
            # A store that cannot be told calls the job lost, so there is no use in going on.
            with suppress(StageDownError):
                while not (await asyncio.wait([task], timeout=_SECONDS_BETWEEN_UPDATES))[0]:
                    if not await self._store.update_job(dict(state)):
                        return
                await self._store.update_job(state | _ending(task))


def _ending(task: asyncio.Task[Reply]) -> Reply:
    try:
        return task.result() | {"state": "done", "progress": 1.0}
    except HTTPException as error:
        return {"state": "failed", "cause": error.detail}
    except Exception as error:
        return {"state": "failed", "cause": error_reply(error).cause}
