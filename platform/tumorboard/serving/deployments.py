"""The four stages, each as a class that Ray Serve can run and scale on its own."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ray import serve

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import MemberRecord
from tumorboard.inference.members import Member, Opinion
from tumorboard.inference.stages import Fusion, Origin, Prepared, Preprocess, Router
from tumorboard.serving.replica import Replica
from tumorboard.serving.replies import Refusal, or_refusal, reply_for
from tumorboard.serving.uploads import Upload, read_upload

MAX_BATCH = 16


class PreprocessStage(Replica):
    def __init__(self, folder: Path) -> None:
        self._preprocess = Preprocess(Bundle(folder))

    async def __call__(self, files: Sequence[Upload]) -> Prepared | Refusal:
        return await asyncio.to_thread(
            or_refusal, lambda: self._preprocess(read_upload(files, self._preprocess.sequences))
        )


class MemberStage(Replica):
    def __init__(self, folder: Path, panel: int, member: MemberRecord, threads: int) -> None:
        bundle = Bundle(folder)
        self._member = Member.load(bundle, bundle.manifest.panels[panel], member, threads)

    # Bad files are refused before this stage, so none can fail the batch that it would have joined.
    # No waiting: a batch is whatever arrived while the one before was running.
    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def __call__(self, images: list[np.ndarray]) -> list[Opinion]:
        return await asyncio.to_thread(self._member, images)


class RouterStage(Replica):
    def __init__(self, folder: Path) -> None:
        self._router = Router(Bundle(folder))

    async def __call__(self, descriptors: Mapping[str, np.ndarray]) -> dict[str, float]:
        return self._router(descriptors)


class FusionStage(Replica):
    def __init__(self, folder: Path) -> None:
        self._fusion = Fusion(Bundle(folder))

    async def __call__(
        self, origin: Origin, opinions: Mapping[str, Opinion], weights: Mapping[str, float]
    ) -> dict[str, Any] | Refusal:
        return await asyncio.to_thread(
            or_refusal, lambda: reply_for(self._fusion(origin, opinions, weights))
        )
