"""Taking batches of requests through the stages. Both forms of the service do it this way."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Manifest
from tumorboard.inference.isolation import attempt_batch
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.router import PredictOptions
from tumorboard.inference.waves import run_waves
from tumorboard.serving.batching import MAX_BATCH, Abandoned, Batcher, Checkpoint
from tumorboard.serving.replies import ErrorReply, Reply, error_reply
from tumorboard.serving.stages import WORK, StageDownError, StageName, Stages, load_part
from tumorboard.serving.uploads import Received, ScanRequest
from tumorboard.serving.versions import Model, Versions
from tumorboard.workers import batched, ordered_map

Outcome = list[Reply | ErrorReply] | ErrorReply
OnProgress = Callable[[float], None]


class StageFailedError(Exception):
    """A stage in another process failed on a batch, and has logged why."""

    def __init__(self, reply: ErrorReply) -> None:
        self.reply = reply


class Engine:
    def __init__(self, stages: Stages, threads: int, most_threads: int, parts: int = 1) -> None:
        """`parts` is how many batches of one large request may be under way at once."""
        self.stages, self._parts = stages, parts
        self._batcher = Batcher(self._answer, threads, most_threads)
        self._manifests: dict[str, Manifest] = {}

    async def load(self, bundle: Bundle, version: str) -> None:
        await self.stages.load(bundle, version)
        self._manifests[version] = bundle.manifest

    async def answer(self, request: ScanRequest, on_progress: OnProgress) -> Outcome:
        """Cancelling this ends the work at its next checkpoint, unless others share its batch."""
        # Together, large requests would only hold more in memory and delay the first of them.
        alone = request.many or self._batch_size(request.version) == 1
        try:
            return await self._batcher((request, on_progress), None if alone else request.version)
        except Abandoned:
            raise StageDownError from None
        except Exception as error:
            return _reply_to(error)

    def _batch_size(self, version: str) -> int:
        return MAX_BATCH if self._manifests[version].panels[0].preprocessing.dimensions == 2 else 1

    def _answer(
        self, batch: list[tuple[ScanRequest, OnProgress]], checkpoint: Checkpoint
    ) -> list[Outcome]:
        requests, on_progress = [request for request, _ in batch], batch[0][1]
        version = requests[0].version

        def run(stage: StageName, inputs: Any) -> Any:
            checkpoint()
            return self.stages.run(stage, version, inputs, checkpoint)

        def answer_part(scans: Sequence[tuple[Received, PredictOptions]]) -> list[Reply]:
            fusion_inputs = run_waves(
                self._manifests[version],
                [(one.prepared, options) for one, options in scans],
                partial(run, "members"),
                partial(run, "router"),
            )
            pairs = zip(fusion_inputs, scans, strict=True)
            return run("fusion", [(given, one.view, how.rtstruct) for given, (one, how) in pairs])

        received = run("preprocess", requests)
        scans = [
            (one, request.options)
            for request, results in zip(requests, received, strict=True)
            if not isinstance(results, ErrorReply)
            for one in results
            if isinstance(one, Received)
        ]
        parts = list(batched(scans, self._batch_size(version)))
        each: Any = partial(ordered_map, threads=self._parts) if len(parts) > 1 else map
        replies: list[Reply | Exception] = []
        on_progress(1 / (len(parts) + 2))
        for done, part in enumerate(each(partial(attempt_batch, answer_part), parts), 2):
            replies += part
            on_progress(done / (len(parts) + 2))
        in_turn = iter(replies)

        def reply(one: Received | ErrorReply) -> Reply | ErrorReply:
            if isinstance(one, ErrorReply):
                return one
            if isinstance(result := next(in_turn), Exception):
                return replace(_reply_to(result), input=one.prepared.origin.name)
            return result

        return [one if isinstance(one, ErrorReply) else list(map(reply, one)) for one in received]


def _reply_to(error: Exception) -> ErrorReply:
    return error.reply if isinstance(error, StageFailedError) else error_reply(error)


class LocalStages:
    """All four in this process: the quickest form on one machine."""

    def __init__(self, model: Model, cores: int) -> None:
        self._parts = Versions(
            model, lambda bundle: {s: load_part(s, cores, slice(None), bundle) for s in WORK}
        )

    async def load(self, bundle: Bundle, version: str) -> None:
        await asyncio.to_thread(self._parts.load, version)

    async def check(self) -> None:
        return

    def run(self, stage: StageName, version: str, batch: Any, checkpoint: Checkpoint) -> Any:
        return WORK[stage](self._parts[version][stage], batch, checkpoint)


class LocalEngine(Engine):
    def __init__(self, model: Model, cores: int) -> None:
        threads, _ = share_cores(model.dimensions, cores)
        super().__init__(LocalStages(model, cores), threads, threads)
