"""The nodes that the autoscaler may start. Ray has no call for that, so its config is read."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from tumorboard.pipeline.ray_internals import kuberay_config

_MOST_NODES = 1000
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def possible_workers() -> list[Mapping[str, float]]:
    """The resources of each worker node at the cluster's largest. Known only on its head."""
    return workers_in(_launchers_config() or _kuberays_config())


def workers_in(config: Mapping[str, Any]) -> list[Mapping[str, float]]:
    most = min(config.get("max_workers", _MOST_NODES), _MOST_NODES)
    nodes = [
        kind["resources"]
        for name, kind in config.get("available_node_types", {}).items()
        if name != config.get("head_node_type") and kind.get("resources", {}).get("CPU")
        for _ in range(min(most, kind.get("max_workers", most)))
    ]
    return sorted(nodes, key=lambda node: -node.get("GPU", 0))[:most]


def _launchers_config() -> dict[str, Any]:
    """From the command line of this cluster's autoscaler, if that runs on this machine."""
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if options.get("--gcs-address", "").endswith(f":{port}"):
            with suppress(KeyError, OSError, psutil.Error):
                file = Path(process.cwd(), Path(options["--autoscaling-config"]).expanduser())
                return yaml.safe_load(file.read_bytes())
    return {}


def _kuberays_config() -> dict[str, Any]:
    """The head's pod may read its own RayCluster whenever the autoscaler runs beside it."""
    if name := os.environ.get("RAY_CLUSTER_NAME"):
        with suppress(OSError):
            return kuberay_config(name, _NAMESPACE_FILE.read_text())
    return {}
