"""The stages, each as a class that Ray Serve can run and scale on its own."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic

import numpy as np
import ray
from ray import serve

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Manifest
from tumorboard.inference.fusion import Fusion, FusionInput
from tumorboard.inference.isolation import attempt_batch
from tumorboard.inference.members import Member, MemberOutput, Members
from tumorboard.inference.preprocess import Preprocess
from tumorboard.inference.router import PredictOptions, Router, RoutingDecision
from tumorboard.serving.engine import MAX_BATCH, from_features
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.replica import Replica
from tumorboard.serving.replies import ErrorReply, Reply, error_reply, or_error
from tumorboard.serving.uploads import Received, ScanRequest, receive
from tumorboard.serving.versions import Model, Part, Versions


class Stage(Replica, Generic[Part]):
    def __init__(self, model: Model, load: Callable[[Bundle], Part]) -> None:
        self._versions = Versions(model, load)
        self._versions.preload()

    async def load(self, version: str) -> None:
        await asyncio.to_thread(self._versions.load, version)

    async def _with(self, version: str, work: Callable[[Part], Any]) -> Any:
        return await asyncio.to_thread(or_error, lambda: work(self._versions[version]))


class PreprocessStage(Stage[Preprocess]):
    def __init__(self, model: Model) -> None:
        super().__init__(model, Preprocess)

    async def __call__(self, request: ScanRequest) -> list[Received | ErrorReply] | ErrorReply:
        return await self._with(request.version, partial(receive, request))


class MemberStage(Stage[dict[str, Member]]):
    """Runs every `groups`th network of each version, so a version may have other members."""

    def __init__(self, model: Model, group: int, groups: int, threads: int) -> None:
        allotted = int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))

        def load(bundle: Bundle) -> dict[str, Member]:
            members = Members(bundle, allotted or threads)
            return {name: members[name] for name in networks_of(bundle.manifest)[group::groups]}

        super().__init__(model, load)

    # No waiting: a batch is whatever arrived while the one before was running.
    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def __call__(
        self, asked: list[tuple[str, str, np.ndarray]]
    ) -> list[MemberOutput | ErrorReply]:
        """Each is a version, a member and an image."""
        places: dict[tuple[str, str], list[int]] = {}
        for place, (version, name, _) in enumerate(asked):
            places.setdefault((version, name), []).append(place)
        answers: dict[int, MemberOutput | ErrorReply] = {}
        for (version, name), own in places.items():
            images = [asked[place][2] for place in own]
            by_member = await self._with(version, partial(_hear, name, images))
            answers |= zip(
                own,
                [by_member] * len(own) if isinstance(by_member, ErrorReply) else by_member,
                strict=True,
            )
        return [answers[place] for place in range(len(asked))]


def _hear(
    name: str, images: list[np.ndarray], members: dict[str, Member]
) -> list[MemberOutput | ErrorReply]:
    by_member = attempt_batch(members[name], images)
    return [error_reply(one) if isinstance(one, Exception) else one for one in by_member]


def networks_of(manifest: Manifest) -> list[str]:
    return [name for panel in manifest.panels for name in panel.networks]


class RouterStage(Stage[Router]):
    def __init__(self, model: Model) -> None:
        super().__init__(model, Router)

    async def __call__(
        self,
        version: str,
        descriptors: Mapping[str, np.ndarray],
        member_outputs: Mapping[str, MemberOutput],
        options: PredictOptions,
    ) -> dict[str, RoutingDecision] | ErrorReply:
        return await self._with(
            version, lambda router: router(descriptors, member_outputs, options)
        )


class FusionStage(Stage[Fusion]):
    def __init__(self, model: Model) -> None:
        super().__init__(model, Fusion)

    async def __call__(
        self, version: str, fusion_input: FusionInput, grey: np.ndarray | None
    ) -> Reply | ErrorReply:
        return await self._with(version, lambda fusion: from_features(fusion, fusion_input, grey))


class JobStoreStage(Replica, JobStore):
    pass
