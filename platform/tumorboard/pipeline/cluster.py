"""Joining the user's Ray cluster, or starting a private one that ends with the command."""

import logging
import os
import secrets
import signal
import site
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tumorboard.errors import TumorboardError
from tumorboard.pipeline.ray_internals import loopback_only
from tumorboard.workers import usable_cores

# Ray keeps the first token that a process uses.
_TOKEN = secrets.token_hex(32)
_PRIVATE = "TUMORBOARD_PRIVATE_RAY"
_OBJECT_STORE_BYTES = 2 * 2**30
# Ray's processes outlive a killed driver by a moment, and may write a last log.
_REMOVE_ONCE_ORPHANED = 'read _; for _ in 1 2 3; do rm -rf -- "$0"; sleep 2; done'


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _address() -> str:
    return os.environ.get("RAY_ADDRESS") or "local"


def has_cluster() -> bool:
    """Whether `ray_session` would join a Ray that may have other machines."""
    return not is_private() and (ray.is_initialized() or _address() != "local")


@contextmanager
def ray_session() -> Iterator[None]:
    """The Ray that this process has joined, or the one at RAY_ADDRESS, or else a private one."""
    address = _address()
    try:
        with ExitStack() as stack:
            if not ray.is_initialized():
                stack.enter_context(private_ray() if address == "local" else _joined(address))
            yield
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[0]
        raise TumorboardError(
            f"Ray failed during the run: {cause} Run it again: finished work is kept."
        ) from error


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        _init(address)
    except Exception as error:
        raise TumorboardError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error} "
            "Set it to the head's HOST:PORT, or unset it to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray() -> Iterator[None]:
    private = {
        _PRIVATE: "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }
    started: set[psutil.Process] | None = None
    with _temporary_home() as home, environment(private), loopback_only():
        others = set(psutil.Process().children())
        # Unless its home has this file, Ray asks the cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
                _init(
                    "local",
                    num_cpus=usable_cores(),
                    object_store_memory=min(
                        _OBJECT_STORE_BYTES, psutil.virtual_memory().total // 8
                    ),
                    include_dashboard=False,
                    _temp_dir=f"{home}/ray",  # Ray opens this one folder to everyone
                )
            started = set(psutil.Process().children()) - others
            yield
        finally:
            _shut_down(started or set(psutil.Process().children()) - others)


@contextmanager
def _temporary_home() -> Iterator[str]:
    """Private, and removed even if this process is killed."""
    # Directly under /tmp, because the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="tb-", dir="/tmp", ignore_cleanup_errors=True) as home:
        command, quiet = ["sh", "-c", _REMOVE_ONCE_ORPHANED, home], subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        ) as remover:
            try:
                yield home
            finally:
                remover.kill()


def _init(address: str, **options: Any) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    # Ray's own handler prints a native stack trace.
    if callable(on_terminate) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)


def _shut_down(roots: set[psutil.Process]) -> None:
    processes = set(roots)
    for root in roots:
        with suppress(psutil.Error):
            processes.update(root.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def is_private() -> bool:
    """Whether this process runs on a Ray that Tumorboard started, all on one machine."""
    return _PRIVATE in os.environ


def this_node() -> str:
    """The name of a resource that only this machine has."""
    return f"node:{ray.util.get_node_ip_address()}"


def beside_the_driver() -> dict[str, Any]:
    """Options for an actor that reads the driver's disk, and must not keep a worker node up."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here}
