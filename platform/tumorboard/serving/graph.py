"""Composing the stages into a Ray Serve application, the form for clusters."""

from collections.abc import Mapping
from typing import Any

from ray import serve

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.inference.backends import can_use_cuda
from tumorboard.inference.members import network_of, served_networks
from tumorboard.serving.deployments import JobStoreStage, Stage
from tumorboard.serving.front import Address
from tumorboard.serving.gateway import Gateway
from tumorboard.serving.limits import MAX_REQUESTS
from tumorboard.serving.replica import deployment_options
from tumorboard.serving.versions import Model
from tumorboard.storage import open_storage

_STAGES = ("gateway", "preprocess", "members", "router", "fusion")
_BATCHES_ON_A_CLUSTER = 6


def application(arguments: Mapping[str, Any]) -> serve.Application:
    """The `import_path` for `serve deploy` and KubeRay, whose config then scales each stage."""
    if "model" not in arguments:
        raise TumorboardError(
            "The application's `args` must name the `model`: a store or a version."
        )
    model = Model.at(open_storage(arguments["model"]))
    groups, batches = (
        arguments.get("member_groups", 2),
        arguments.get("batches", _BATCHES_ON_A_CLUSTER),
    )
    return _compose(model, None, [1] * int(groups), {}, cores=1, batches=int(batches), gpus=0)


def build_graph(
    model: Model, address: Address | None, replicas: Mapping[str, int], cores: int
) -> serve.Application:
    """With a deployment for each network of the current version, sharing one machine.

    Without an address, it is reached through Serve's proxy.
    """
    manifest = model.bundle().manifest
    known = [*_STAGES, *(name for panel in manifest.panels for name in panel.networks)]
    for stage in replicas.keys() - known:
        nearest = did_you_mean(stage, known)
        raise TumorboardError(f"--replicas: there is no stage or member '{stage}'. {nearest}")
    networks = network_of(manifest)
    copies = [
        max(
            (count for name, count in replicas.items() if networks.get(name) == network),
            default=replicas.get("members", 1),
        )
        for network in served_networks(manifest)
    ] or [1]
    # Ray counts a card in ten-thousandths.
    gpus = 10_000 // sum(copies) / 10_000 * can_use_cuda()
    return _compose(model, address, copies, replicas, cores, max(2, cores), gpus)


def _compose(
    model: Model,
    address: Address | None,
    member_copies: list[int],
    replicas: Mapping[str, int],
    cores: int,
    batches: int,
    gpus: float,
) -> serve.Application:
    """`gpus` is for each replica of the members."""

    def deployed(kind: type, name: str, count: int | None = None, gpus: float = 0) -> Any:
        count = count or replicas.get(name, 1)
        # Left unset, the number can be given to the autoscaler by a config file.
        options = deployment_options(gpus)
        if count > 1:
            options["num_replicas"] = count
        # The gateway admits more than it serves, so that it can refuse the rest in JSON.
        return serve.deployment(kind, name=name, max_ongoing_requests=16 * MAX_REQUESTS, **options)

    members = [
        deployed(Stage, f"members-{group}", count, gpus).bind(
            model, "members", cores, slice(group, None, len(member_copies))
        )
        for group, count in enumerate(member_copies)
    ]
    stages = {
        name: deployed(Stage, name).bind(model, name, cores, slice(0))
        for name in ("preprocess", "router", "fusion")
    }
    # Deployed config files know the job store by this name.
    job_store = deployed(JobStoreStage, "ledger").bind()
    return deployed(Gateway, "gateway").bind(model, address, batches, stages, members, job_store)
