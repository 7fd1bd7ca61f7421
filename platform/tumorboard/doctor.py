"""Checking that this machine, its Ray and a store are ready for a run."""

import shutil
from collections.abc import Callable, Iterator

from tumorboard.bundles.store import open_store
from tumorboard.errors import TumorboardError
from tumorboard.folders import cache_folder, cache_limit, scratch_folder, trim_cache
from tumorboard.inference.backends import available
from tumorboard.members.hub import is_at_hand
from tumorboard.pipeline.cluster import is_private, ray_session
from tumorboard.pipeline.nodes import cluster_hardware, on_every_node
from tumorboard.planning.hardware import measure_speed
from tumorboard.planning.planner import ENCODERS
from tumorboard.training.workspace import Workspace
from tumorboard.workers import usable_cores

_LEAST_FREE_BYTES = 2e9


def run_checks(store: str | None) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and what it found."""
    checks: dict[str, Callable[[], str]] = {
        "devices": _devices,
        "cache": _cache,
        "weights": _weights,
        "store": lambda: _store(store),
        "ray": lambda: _ray(store),
    }
    for name, check in checks.items():
        try:
            yield name, True, check()
        except (TumorboardError, OSError) as error:
            yield name, False, str(error)


def _devices() -> str:
    import torch

    cards = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    if not cards and shutil.which("nvidia-smi") and torch.version.cuda is None:
        raise TumorboardError("There is an NVIDIA driver, and PyTorch lacks CUDA. Reinstall torch.")
    cards += ["Apple's GPU"] * torch.backends.mps.is_available()
    return (
        f"{usable_cores()} cores of {measure_speed().reduced:.0f} GFLOPS, "
        f"{', '.join(cards) or 'no GPU'}. Members can run as {', '.join(available())}."
    )


def _cache() -> str:
    with scratch_folder() as scratch:
        free = shutil.disk_usage(scratch).free
    if free < _LEAST_FREE_BYTES:
        raise TumorboardError(
            f"{cache_folder()} has {free / 1e9:.1f} GB free. Free some, or set TUMORBOARD_HOME."
        )
    used, limit = trim_cache() / 1e9, cache_limit() / 1e9
    return f"{cache_folder()} holds {used:.1f} of {limit:g} GB, with {free / 1e9:.0f} GB free."


def _weights() -> str:
    if missing := [name for name in ENCODERS if not is_at_hand(name)]:
        raise TumorboardError(
            f"{', '.join(missing)}: not cached, and huggingface.co does not answer. Run "
            "`tumorboard doctor` on a machine that reaches it, and copy its HF_HOME folder here."
        )
    return "The default members' pretrained weights are cached."


def _store(location: str | None) -> str:
    if location is None:
        return "Not checked. Name one with --store."
    store = open_store(location)
    Workspace.open(store.storage).close()
    if not store.current():
        return f"{store} can be written, and has no current version."
    store.bundle().verify()
    return f"{store} can be written, and its current version, {store.current()}, is whole."


def _ray(location: str | None) -> str:
    with ray_session():
        hardware = cluster_hardware()
        found = f"up to {hardware.cpus} cores and {hardware.gpus} GPUs"
        if is_private():
            return f"A private Ray starts, with {found}."
        if location:
            workspace = Workspace.open(open_store(location).storage)
            try:
                on_every_node(workspace.check_reachable)
            finally:
                workspace.close()
        return f"The cluster has {found}." + " Its running workers reach the store." * bool(
            location
        )
