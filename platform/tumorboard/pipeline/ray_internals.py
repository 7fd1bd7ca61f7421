"""Every private part of Ray that Tumorboard uses, each for want of a public one.

They are why Ray's version is pinned. tests/unit/test_ray_internals.py tries each of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import ray
from ray._private import ray_constants
from ray.util.placement_group import PlacementGroup, remove_placement_group

HEAD_RESOURCE = "node:__internal_head__"


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray reads its switch for this when it is imported, which may have happened already."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@cache
def keep_replica_port_on_loopback() -> None:
    """Each Serve replica opens a gRPC port on every interface, and has no setting for that."""
    from ray.serve._private import replica

    if not ray_constants.ENABLE_RAY_CLUSTER:
        add_port = replica.add_port_to_grpc_server
        vars(replica)["add_port_to_grpc_server"] = lambda server, address: add_port(
            server, address.replace("[::]", "127.0.0.1")
        )


def kuberay_config(cluster: str, namespace: str) -> dict[str, Any]:
    """No call says how far a cluster may grow."""
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return AutoscalingConfigProducer(cluster, namespace)()


def trainer_without_torch() -> Any:
    """The base of TorchTrainer, which opens no port and whose controller loads no PyTorch."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def adapted(trainer: Any, on_start: Callable[[str], None]) -> Any:
    """The trainer without two actors that take seconds to start: one for Ray Data, which has no
    use here, and one that does what `release` does, but only where Ray's dashboard is up.

    `on_start` gets the id of its controller, for `release`, before that reserves anything.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback

    class Adapter(WorkerGroupCallback):
        def before_worker_group_start(self, worker_group_context: object) -> None:
            on_start(str(ray.get_runtime_context().get_actor_id()))

        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    unused = (DatasetsCallback, PlacementGroupCleanerCallback)
    kept = [one for one in trainer._create_default_callbacks() if type(one) not in unused]
    trainer._create_default_callbacks = lambda: [*kept, Adapter()]
    return trainer


def release(actors: set[str]) -> None:
    """Frees what killed controllers had reserved."""
    from ray._private.state import state
    from ray.core.generated import gcs_pb2

    for row in state._connect_and_get_accessor().get_placement_group_table():
        group = gcs_pb2.PlacementGroupTableData.FromString(row)  # type: ignore[attr-defined]
        if group.creator_actor_id.hex() in actors:
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
