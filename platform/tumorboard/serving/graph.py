"""Composing the stages of one bundle version into a Ray Serve application."""

from collections.abc import Mapping
from typing import Any

from ray import serve

from tumorboard.bundles.bundle import Bundle
from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.serving.deployments import (
    MAX_BATCH,
    FusionStage,
    MemberStage,
    PreprocessStage,
    RouterStage,
)
from tumorboard.serving.gateway import MAX_REQUESTS, Gateway, key_digest
from tumorboard.workers import usable_cores

_STAGES = ("gateway", "preprocess", "members", "router", "fusion")


def build_graph(bundle: Bundle, replicas: Mapping[str, int], key: str | None) -> serve.Application:
    """Every stage is given the version's own folder, so a request never mixes two versions."""
    panels = bundle.manifest.panels
    networks = [panel.networks_for(panel.routing.weights) for panel in panels]
    names = [member.name for of_panel in networks for member in of_panel]
    for stage in replicas.keys() - {*_STAGES, *names}:
        nearest = did_you_mean(stage, [*_STAGES, *names])
        raise TumorboardError(f"--replicas: there is no stage or member '{stage}'. {nearest}")
    copies = {name: replicas.get(name, replicas.get("members", 1)) for name in names}
    threads = max(1, usable_cores() // max(1, sum(copies.values())))
    # A volume takes hundreds of megabytes while a stage works on it.
    at_once = 2 * MAX_BATCH if panels[0].preprocessing.dimensions == 2 else 2

    def deployed(stage: type, name: str, count: int | None = None, ongoing: int = at_once) -> Any:
        return serve.deployment(
            stage,
            name=name,
            num_replicas=count or replicas.get(name, 1),
            max_ongoing_requests=ongoing,
            # No CPU is reserved, because a laptop has fewer cores than the graph has stages.
            ray_actor_options={"num_cpus": 0},
            graceful_shutdown_wait_loop_s=0.2,
            logging_config={"enable_access_log": False},
        )

    members = {
        member.name: (
            panel.task.name,
            deployed(MemberStage, f"member-{member.name}", copies[member.name]).bind(
                bundle.folder, number, member, threads
            ),
        )
        for number, panel in enumerate(panels)
        for member in networks[number]
    }
    first_wave = [
        member.name
        for panel, of_panel in zip(panels, networks, strict=True)
        for member in of_panel
        if not panel.routing.selects
    ]
    # The gateway admits more than it serves, so that it can refuse the rest in JSON.
    return deployed(Gateway, "gateway", ongoing=16 * MAX_REQUESTS).bind(
        bundle.manifest.version,
        key_digest(key) if key else None,
        deployed(PreprocessStage, "preprocess").bind(bundle.folder),
        members,
        first_wave,
        deployed(RouterStage, "router").bind(bundle.folder),
        deployed(FusionStage, "fusion").bind(bundle.folder),
    )
