"""The whole service as one Ray Serve replica, which Serve starts, watches and restarts."""

import cv2
from ray import serve

from tumorboard.inference.backends import can_use_cuda
from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.front import Address, Front
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.replica import deployment_options
from tumorboard.serving.service import Service
from tumorboard.serving.versions import Model


class SingleDeployment(Front):
    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self, model: Model, address: Address, cores: int
    ) -> None:
        cv2.setNumThreads(0)  # each scan has a core already
        await self._start(Service(model, LocalEngine(model, cores), JobStore()), address)


def build_single(model: Model, address: Address, cores: int) -> serve.Application:
    options = deployment_options(gpus=int(can_use_cuda()))
    return serve.deployment(SingleDeployment, name="single", **options).bind(model, address, cores)
