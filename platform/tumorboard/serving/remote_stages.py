"""The stages as deployments of Ray Serve, seen from the gateway. Each call carries a batch."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

from ray.exceptions import RayActorError, RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from tumorboard.bundles.bundle import Bundle
from tumorboard.inference.members import Wave, served_networks
from tumorboard.serving.batching import Abandoned, Checkpoint
from tumorboard.serving.engine import StageFailedError
from tumorboard.serving.replies import ErrorReply
from tumorboard.serving.stages import StageDownError, StageName

_SECONDS_FOR_A_CHECK = 3
_SECONDS_FOR_A_STAGE = 600
_SECONDS_BETWEEN_CHECKPOINTS = 0.1


async def _call(method: Any, *arguments: object, seconds: float = _SECONDS_FOR_A_STAGE) -> Any:
    """Stages keep nothing of a request, so one that died under it is simply asked again."""

    async def once() -> Any:
        response = method.remote(*arguments)
        try:
            return await response
        except asyncio.CancelledError:
            response.cancel()
            raise

    try:
        async with asyncio.timeout(seconds):
            try:
                return await once()
            except RayActorError:
                return await once()
    except (RayError, RayServeException, TimeoutError) as error:
        raise StageDownError from error


class Remote:
    """A deployment, called as if it were the object that it holds."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(_call, getattr(self._handle, method))


class RemoteStages:
    def __init__(
        self, stages: Mapping[str, DeploymentHandle], members: Sequence[DeploymentHandle]
    ) -> None:
        self._stages, self._members = stages, members
        self._all: list[Any] = [*stages.values(), *members]
        self._networks: dict[str, list[str]] = {}
        self._loop = asyncio.get_running_loop()

    async def load(self, bundle: Bundle, version: str) -> None:
        self._networks[version] = served_networks(bundle.manifest)
        # The first call waits for a replica. Those that start later load what they are asked for.
        await asyncio.gather(*(stage.load.remote(version) for stage in self._all))
        await asyncio.gather(*(s.broadcast("load", version).results_async() for s in self._all))

    async def check(self) -> None:
        await asyncio.gather(*(_call(s.ready, seconds=_SECONDS_FOR_A_CHECK) for s in self._all))

    def run(self, stage: StageName, version: str, batch: Any, checkpoint: Checkpoint) -> Any:
        if stage == "members":
            work = self._run_wave(version, batch)
        else:
            work = self._run(self._stages[stage], version, batch)
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not wait([future], _SECONDS_BETWEEN_CHECKPOINTS).done:
                checkpoint()
            return future.result()
        except StageDownError:
            raise Abandoned from None
        finally:
            future.cancel()

    async def _run(self, stage: DeploymentHandle, version: str, batch: Any) -> Any:
        if isinstance(result := await _call(stage, version, batch), ErrorReply):
            raise StageFailedError(result)
        return result

    async def _run_wave(self, version: str, wave: Wave) -> Any:
        """The networks run in parallel, each on the deployment that it was dealt to."""
        groups = (self._networks[version].index(name) % len(self._members) for name in wave)
        results = await asyncio.gather(
            *(
                self._run(self._members[group], version, {name: wave[name]})
                for name, group in zip(wave, groups, strict=True)
            )
        )
        return {name: result[name] for name, result in zip(wave, results, strict=True)}
