"""All four stages in one process: the quickest form on one machine."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.inference.fusion import Fusion, FusionInput
from tumorboard.inference.isolation import attempt_batch
from tumorboard.inference.predictor import Predictor
from tumorboard.serving.replies import ErrorReply, Reply, error_reply, or_error, reply_for
from tumorboard.serving.uploads import Received, ScanRequest, receive
from tumorboard.serving.versions import Model, Versions

MAX_BATCH = 16
Outcome = list[Reply | ErrorReply] | ErrorReply
OnProgress = Callable[[float], None]


class Engine(Protocol):
    async def load(self, version: str) -> None:
        """Returns once every stage can answer for this version, and raises if one cannot."""

    async def check(self) -> None:
        """Raises if a stage is down."""

    async def answer(self, request: ScanRequest, on_progress: OnProgress) -> Outcome: ...


class _Waiting(NamedTuple):
    request: ScanRequest
    on_progress: OnProgress
    outcome: Future[Outcome]


class LocalEngine:
    def __init__(self, model: Model, cores: int) -> None:
        self._cores, self._queue = cores, SimpleQueue[_Waiting]()
        self._predictors = Versions(model, self._warm)
        self._threads: list[threading.Thread] = []
        self._pictures = False

    async def load(self, version: str) -> None:
        predictor = await asyncio.to_thread(self._predictors.load, version)
        self._pictures = predictor.panels[0].preprocessing.dimensions == 2
        while len(self._threads) < predictor.scans_at_once:
            self._threads.append(threading.Thread(target=self._work, daemon=True))
            self._threads[-1].start()

    async def check(self) -> None:
        return

    async def answer(self, request: ScanRequest, on_progress: OnProgress) -> Outcome:
        self._queue.put(waiting := _Waiting(request, on_progress, Future()))
        return await asyncio.wrap_future(waiting.outcome)

    def _warm(self, bundle: Bundle) -> Predictor:
        predictor = Predictor(bundle, cores=self._cores)
        for panel in predictor.panels:
            channels = len(panel.preprocessing.channels.names)
            for name in panel.networks:
                predictor.members[name]([np.ones((channels, *panel.preprocessing.window), "f2")])
        return predictor

    def _work(self) -> None:
        while True:
            self._serve(self._next_batch())

    def _next_batch(self) -> list[_Waiting]:
        """No waiting: a batch is this thread's share of what arrived while it was busy."""
        batch = [self._queue.get()]
        with suppress(Empty):
            for _ in range(min(MAX_BATCH - 1, self._queue.qsize() // (2 * len(self._threads)))):
                batch.append(self._queue.get_nowait())
        return [one for one in batch if one.outcome.set_running_or_notify_cancel()]

    def _serve(self, batch: list[_Waiting]) -> None:
        groups: dict[object, list[_Waiting]] = {}
        for number, waiting in enumerate(batch):
            # Together, large requests would only hold more in memory and delay the first of them.
            alone = waiting.request.many or not self._pictures
            groups.setdefault(number if alone else waiting.request.version, []).append(waiting)
        for group in groups.values():
            outcomes = or_error(partial(self._answer, group))
            for number, waiting in enumerate(group):
                outcome = outcomes if isinstance(outcomes, ErrorReply) else outcomes[number]
                waiting.outcome.set_result(outcome)

    def _answer(self, group: list[_Waiting]) -> list[Outcome]:
        predictor = self._predictors[group[0].request.version]
        received = [receive(waiting.request, predictor.preprocess) for waiting in group]
        scans = [
            (one, waiting.request.options)
            for waiting, results in zip(group, received, strict=True)
            if not isinstance(results, ErrorReply)
            for one in results
            if isinstance(one, Received)
        ]
        fusion_inputs: list[FusionInput | Exception] = []
        networks = sum(len(panel.networks) for panel in predictor.panels)
        steps, done = 2 + networks * math.ceil(len(scans) / MAX_BATCH), 0

        def advance() -> None:
            nonlocal done
            done += 1
            group[0].on_progress(done / steps)

        advance()
        for start in range(0, len(scans), MAX_BATCH):
            part = [(one.prepared, options) for one, options in scans[start : start + MAX_BATCH]]
            fusion_inputs += attempt_batch(partial(predictor.run_members, on_batch=advance), part)
        by_member = iter(fusion_inputs)

        def reply(one: Received | ErrorReply) -> Reply | ErrorReply:
            if isinstance(one, ErrorReply):
                return one
            if isinstance(fusion_input := next(by_member), Exception):
                return error_reply(fusion_input, one.prepared.origin.name)
            return from_features(predictor.fusion, fusion_input, one.grey)

        return [one if isinstance(one, ErrorReply) else list(map(reply, one)) for one in received]


def from_features(
    fusion: Fusion, fusion_input: FusionInput, grey: np.ndarray | None
) -> Reply | ErrorReply:
    return or_error(lambda: reply_for(fusion(fusion_input), grey), fusion_input.origin.name)
