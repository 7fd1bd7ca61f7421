"""A training run from start to published bundle."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from tumorboard.bundles.manifest import Manifest
from tumorboard.bundles.store import Store, local_path, new_version, open_store
from tumorboard.datasets.audit import Audit, audit_data
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.datasets.splits import Split, split_cases
from tumorboard.errors import TumorboardError
from tumorboard.folders import run_folder, scratch_folder
from tumorboard.job import PHANTOMS, Job
from tumorboard.pipeline.cluster import cluster_hardware, ray_session
from tumorboard.pipeline.run import Run
from tumorboard.planning.budget import Budget
from tumorboard.planning.checks import check_names
from tumorboard.planning.members import choose_tasks
from tumorboard.planning.packing import job_as_run, pack_bundle
from tumorboard.reports.screen import Screen
from tumorboard.reports.training_text import print_data, print_next_steps, print_results
from tumorboard.tasks import Scores


@dataclass(frozen=True)
class Trained:
    path: Path
    """The published version."""
    run: Path
    """The private folder with the split, the audit and the job as it was run."""
    manifest: Manifest

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def scores(self) -> dict[str, Scores | None]:
        """By task, the served ensemble's scores on the test part."""
        return {task: methods[-1].test for task, methods in self.manifest.results.items()}


def run_job(job: Job, screen: Screen, started: float) -> Trained:
    """`started` is the `time.monotonic()` from which the time limit counts."""
    if job.data is None:
        raise TumorboardError(
            "There is no data to train on. Give --data DATA, or `data:` in a job."
        )
    check_names(job)
    store = open_store(job.store)
    with scratch_folder() as scratch:
        audit = _audit(job, job.data, scratch, screen)
        split = split_cases(audit, job.split, job.seed)
        return train_on_split(job, audit, split, store, scratch, screen, started)


def train_on_split(
    job: Job,
    audit: Audit,
    split: Split,
    store: Store,
    scratch: Path,
    screen: Screen,
    started: float,
) -> Trained:
    print_data(screen, audit, split)
    tasks = choose_tasks(job, audit, [audited.case for audited in split.train])
    store.check_writable()
    version = new_version()
    records = run_folder(version)
    split.save(records / "split.csv")
    (records / "audit.json").write_text(json.dumps(audit.to_json(), indent=1))
    with ray_session():
        run = Run(job, audit, split, cluster_hardware(), Budget.of(job, started), screen, scratch)
        graduates = run.graduate(tasks)
    repeat = job_as_run(job, graduates, records / "split.csv")
    (records / "job.yaml").write_text(yaml.safe_dump(repeat.as_mapping(), sort_keys=False))
    bundle = store.publish(pack_bundle(run.draft, version, repeat, audit, split, graduates))
    print_results(screen, bundle.manifest, job.scores)
    print_next_steps(screen, bundle.folder, records, str(store), time.monotonic() - started)
    return Trained(bundle.folder, records, bundle.manifest)


def _audit(job: Job, data: str, scratch: Path, screen: Screen) -> Audit:
    path = local_path(data)
    if data == PHANTOMS and not path.exists():
        screen.say("Training on synthetic phantoms. Name your own scans with --data DATA.")
        path = write_phantoms(scratch / PHANTOMS)
    with screen.counter("auditing") as progress:
        return audit_data(path, scratch, job.reading, progress)
