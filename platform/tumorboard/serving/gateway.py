"""The front of the composed graph: HTTP in, and calls to the other stages out."""

from collections.abc import Mapping, Sequence
from typing import cast

from ray.serve.handle import DeploymentHandle

from tumorboard.serving.engine import Engine
from tumorboard.serving.front import Address, Front
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.remote_stages import Remote, RemoteStages
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model

_MOST_BATCHES = 16


class Gateway(Front):
    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self,
        model: Model,
        address: Address | None,
        batches: int,
        stages: Mapping[str, DeploymentHandle],
        members: Sequence[DeploymentHandle],
        job_store: DeploymentHandle,
    ) -> None:
        """Once `batches` are under way, further requests are gathered to share their calls."""
        most = max(batches, _MOST_BATCHES)
        engine = Engine(RemoteStages(stages, members), batches, most, parts=batches)
        await self._start(Service(model, engine, cast(JobStore, Remote(job_store))), address)
