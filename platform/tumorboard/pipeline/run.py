"""What every stage of one training run has at hand."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from tumorboard.bundles.store import Store, new_version, open_bundle, open_store
from tumorboard.errors import TumorboardError
from tumorboard.folders import run_folder, scratch_folder, trim_cache
from tumorboard.job import Job
from tumorboard.pipeline.cluster import has_cluster, ray_session
from tumorboard.pipeline.executor import RayExecutor
from tumorboard.pipeline.nodes import cluster_hardware, on_every_node
from tumorboard.pipeline.transfer import Transfer, file_transfer
from tumorboard.planning.budget import Budget
from tumorboard.planning.checks import check_names
from tumorboard.planning.fine_tuning import BaseBundle
from tumorboard.planning.hardware import Hardware
from tumorboard.reports.screen import Screen
from tumorboard.training.workspace import Workspace
from tumorboard.workers import Executor, on_threads, usable_cores


@dataclass(frozen=True)
class Run:
    job: Job
    budget: Budget
    store: Store
    workspace: Workspace
    base: BaseBundle | None
    """The bundle that is being fine-tuned."""
    scratch: Path
    screen: Screen
    held: ExitStack
    """What must last until the run ends: Ray, the data's copy, and entries of the cache."""
    version: str = field(default_factory=new_version)
    seconds: dict[str, float] = field(default_factory=dict)
    """What each stage took."""

    @property
    def records(self) -> Path:
        """The private folder for what names patients."""
        return run_folder(self.version)

    @cached_property
    def hardware(self) -> Hardware:
        """Starts or joins Ray."""
        self.held.enter_context(ray_session())
        hardware = cluster_hardware()
        for member in self.job.members:
            hardware.check_fit(member.name or member.model, member.workers)
        on_every_node(self.workspace.check_reachable)
        return hardware

    @cached_property
    def transfer(self) -> Transfer:
        assert self.hardware
        return self.held.enter_context(file_transfer())

    def executor(self, most_threads: int, on_gpus: bool = False) -> Executor:
        """Ray tasks on a cluster. On one machine's cores, threads do the same with no start-up."""
        if on_gpus and self.hardware.gpus:
            return RayExecutor(self.transfer, self.hardware.devices, gpus=1)
        if has_cluster():
            return RayExecutor(self.transfer, self.hardware.cpus)
        return on_threads(min(usable_cores(), most_threads))

    @contextmanager
    def stage(self, name: str) -> Iterator[Callable[[int, int], None]]:
        """Shows and times a piece of work. Yields a function to call with (done, total)."""
        started = time.monotonic()
        with self.screen.counter(name) as progress:
            yield progress
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 2)


@contextmanager
def open_run(job: Job, screen: Screen, started: float) -> Iterator[Run]:
    """Checks the job and the store. The time limit counts from `started`."""
    if job.data is None:
        raise TumorboardError(
            "There is no data to train on. Give --data DATA, or `data:` in a job."
        )
    base = BaseBundle(open_bundle(job.start_from)) if job.start_from else None
    job = base.with_its_members(job) if base else job
    check_names(job)
    trim_cache()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    store = open_store(job.store)
    with ExitStack() as held:
        held.callback(trim_cache)
        workspace = Workspace.open(store.storage)
        held.callback(workspace.close)
        scratch = held.enter_context(scratch_folder())
        yield Run(job, Budget.of(job, started), store, workspace, base, scratch, screen, held)
