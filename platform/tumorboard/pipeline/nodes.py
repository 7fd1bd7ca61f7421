"""What the cluster has or can grow to, how fast it is, and whether its nodes reach the store."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tumorboard.errors import TumorboardError
from tumorboard.pipeline.autoscaling import possible_workers
from tumorboard.pipeline.cluster import is_private
from tumorboard.pipeline.ray_internals import HEAD_RESOURCE
from tumorboard.planning.hardware import ASSUMED, Hardware, Speed, measure_speed

_SECONDS_TO_ASK = 60


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def cluster_hardware() -> Hardware:
    nodes: list[Mapping[str, float]] = [node["Resources"] for node in _alive()]
    if not is_private() and (workers := possible_workers()):
        nodes = [node for node in nodes if HEAD_RESOURCE in node] + workers
    kind = "GPU" if any(node.get("GPU", 0) >= 1 for node in nodes) else "CPU"
    usable = [node for node in nodes if min(node.get(kind, 0), node.get("CPU", 0)) >= 1]
    if not usable:
        raise TumorboardError(
            "The Ray cluster has no worker with a CPU, and its autoscaler can start none. Add a "
            "node that has one."
        )
    cpus, gpus = (int(sum(node.get(name, 0) for node in usable)) for name in ("CPU", "GPU"))
    return Hardware(cpus, gpus, int(min(node["CPU"] for node in usable)))


def worker_speed(hardware: Hardware) -> Speed:
    """Measured on a worker if one is up and free."""
    on_gpu = bool(hardware.gpus)
    if is_private() and not on_gpu:
        return measure_speed()
    if ray.available_resources().get("GPU" if on_gpu else "CPU", 0) >= 1:
        task: Any = ray.remote(num_gpus=int(on_gpu), max_calls=1)(measure_speed)
        with suppress(ray.exceptions.RayError):
            return ray.get(task.remote(on_gpu), timeout=_SECONDS_TO_ASK)
    return ASSUMED[on_gpu]


def on_every_node(check: Any) -> None:
    """Raises what `check(node address)` raises on any node that could be given a member."""

    def attempt(address: str) -> str | None:
        try:
            check(address)
        except TumorboardError as error:
            return str(error)
        return None

    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(attempt)
    asked = [
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(node["NodeManagerAddress"])
        for node in ([] if is_private() else _alive())
        if node["Resources"].get("CPU")
    ]
    # A node that is too slow, or that comes later, is checked when it takes its first member.
    for answer in (
        ray.wait(asked, num_returns=len(asked), timeout=_SECONDS_TO_ASK)[0] if asked else ()
    ):
        with suppress(ray.exceptions.RayError):
            if cause := ray.get(answer):
                raise TumorboardError(cause)
