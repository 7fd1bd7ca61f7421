"""Reading every case once, and dividing the patients into training, validation and test parts."""

from dataclasses import dataclass

from tumorboard.datasets.audit import Audit, audit_data
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.datasets.splits import Split, split_cases
from tumorboard.job import PHANTOMS
from tumorboard.pipeline.run import Run
from tumorboard.reports.audit_text import print_audit
from tumorboard.storage.mirror import local_data

_MOST_THREADS = 8


@dataclass(frozen=True)
class AuditedData:
    audit: Audit
    split: Split


def audit_and_split(run: Run) -> AuditedData:
    job = run.job
    path = run.held.enter_context(local_data(str(job.data)))
    if job.data == PHANTOMS and not path.exists():
        run.screen.say("Training on synthetic phantoms. Name your own scans with --data DATA.")
        path = write_phantoms(run.scratch / PHANTOMS)
    executor = run.executor(_MOST_THREADS)
    with run.stage("auditing") as progress:
        audit = audit_data(path, run.scratch, job.reading, progress, executor)
    print_audit(audit, run.screen.console, brief=True)
    audit.require_usable()
    split = split_cases(audit, job.split, job.seed)
    if run.base:
        split = run.base.keeping_seen_in_training(job, audit, split)
    return AuditedData(audit, split)
