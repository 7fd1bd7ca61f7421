"""Composing the stages into a Ray Serve application, the form for clusters."""

from collections.abc import Mapping
from typing import Any

from ray import serve

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.serving.deployments import (
    FusionStage,
    JobStoreStage,
    MemberStage,
    PreprocessStage,
    RouterStage,
    networks_of,
)
from tumorboard.serving.engine import MAX_BATCH
from tumorboard.serving.gateway import Gateway
from tumorboard.serving.limits import MAX_REQUESTS
from tumorboard.serving.replica import DEPLOYMENT
from tumorboard.serving.versions import Model
from tumorboard.storage import open_storage

_STAGES = ("gateway", "preprocess", "members", "router", "fusion")


def application(arguments: Mapping[str, Any]) -> serve.Application:
    """The `import_path` for `serve deploy` and KubeRay, whose config then scales each stage."""
    if "model" not in arguments:
        raise TumorboardError(
            "The application's `args` must name the `model`: a store or a version."
        )
    model = Model.at(open_storage(arguments["model"]))
    return _compose(model, [1] * int(arguments.get("member_groups", 2)), {}, threads=1)


def build_graph(model: Model, replicas: Mapping[str, int], cores: int) -> serve.Application:
    """With a deployment for each network of the current version, sharing one machine's cores."""
    names = networks_of(model.bundle().manifest)
    for stage in replicas.keys() - {*_STAGES, *names}:
        nearest = did_you_mean(stage, [*_STAGES, *names])
        raise TumorboardError(f"--replicas: there is no stage or member '{stage}'. {nearest}")
    copies = [replicas.get(name, replicas.get("members", 1)) for name in names] or [1]
    return _compose(model, copies, replicas, threads=max(1, cores // sum(copies)))


def _compose(
    model: Model, member_copies: list[int], replicas: Mapping[str, int], threads: int
) -> serve.Application:
    # A volume takes hundreds of megabytes while a stage works on it.
    pictures = model.bundle().manifest.panels[0].preprocessing.dimensions == 2
    at_once = 2 * MAX_BATCH if pictures else 2

    def deployed(stage: type, name: str, count: int | None = None, ongoing: int = at_once) -> Any:
        count = count or replicas.get(name, 1)
        # Left unset, the number can be given to the autoscaler by a config file.
        options: dict[str, Any] = DEPLOYMENT | ({"num_replicas": count} if count > 1 else {})
        return serve.deployment(stage, name=name, max_ongoing_requests=ongoing, **options)

    members = [
        deployed(MemberStage, f"members-{group}", count).bind(
            model, group, len(member_copies), threads
        )
        for group, count in enumerate(member_copies)
    ]
    # The gateway admits more than it serves, so that it can refuse the rest in JSON.
    return deployed(Gateway, "gateway", ongoing=16 * MAX_REQUESTS).bind(
        model,
        deployed(PreprocessStage, "preprocess").bind(model),
        members,
        deployed(RouterStage, "router").bind(model),
        deployed(FusionStage, "fusion").bind(model),
        # Deployed config files know it by this name.
        deployed(JobStoreStage, "ledger", ongoing=MAX_REQUESTS).bind(),
    )
