"""The classes that Ray Serve runs and scales, each on its own, behind the gateway."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cv2
import ray

from tumorboard.inference.predictor import share_cores
from tumorboard.serving.batching import checkpoint_for
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.limits import SECONDS_UNTIL_A_JOB_IS_LOST
from tumorboard.serving.replica import Replica
from tumorboard.serving.replies import or_error
from tumorboard.serving.stages import WORK, StageName, load_part
from tumorboard.serving.versions import Model, Versions


class Stage(Replica):
    def __init__(self, model: Model, stage: StageName, cores: int, share: slice) -> None:
        """`cores` counts unless Ray allots some. `share` picks networks of any version."""
        cv2.setNumThreads(0)
        cores = int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)) or cores
        self._work = WORK[stage]
        self._versions = Versions(model, partial(load_part, stage, cores, share))
        self._versions.preload()
        # Batches queue here and not in Serve, where they would hold up a health check.
        self._pool = ThreadPoolExecutor(share_cores(model.dimensions, cores)[0])
        gc.freeze()

    async def load(self, version: str) -> None:
        await asyncio.to_thread(self._versions.load, version)

    async def __call__(self, version: str, batch: Any) -> Any:
        """The stage's results, or an ErrorReply for the whole batch."""
        departed = threading.Event()

        def work() -> Any:
            return self._work(self._versions[version], batch, checkpoint_for([departed]))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, or_error, work)
        finally:
            departed.set()


class JobStoreStage(Replica, JobStore):
    def __init__(self) -> None:
        super().__init__(silent_seconds=SECONDS_UNTIL_A_JOB_IS_LOST)
