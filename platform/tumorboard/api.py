"""The Python API. Each function imports what it needs, so `import tumorboard` stays quick."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tumorboard.datasets.audit import Audit
    from tumorboard.inference.evaluation import Evaluation
    from tumorboard.inference.predictor import Predictor
    from tumorboard.pipeline.train import Trained


def train(
    job: str | Path | None = None,
    *,
    data: str | Path | None = None,
    task: str | None = None,
    store: str | Path | None = None,
    time_limit: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> "Trained":
    """Train a bundle and publish it. `settings` are keys of the job file, and override it."""
    started = time.monotonic()
    from tumorboard.job import load_job

    named = {"data": data, "task": task, "store": store, "time_limit": time_limit}
    given = [(key, value) for key, value in named.items() if value is not None]
    loaded = load_job(job, [*settings.items(), *given])

    from tumorboard.pipeline.train import run_job
    from tumorboard.reports.screen import Screen

    return run_job(loaded, Screen(quiet), started)


def load(model: str | Path) -> "Predictor":
    """Open a store's current version, or one version, for prediction."""
    from tumorboard.bundles.store import open_bundle
    from tumorboard.inference.predictor import Predictor

    return Predictor(open_bundle(model))


def audit(data: str | Path, *, quiet: bool = True, **settings: Any) -> "Audit":
    """Read every scan once and report what is there. `settings` may hold the job's `reading`."""
    from tumorboard.folders import scratch_folder

    with scratch_folder() as scratch:
        return _audit(data, scratch, quiet, settings)


def evaluate(
    model: str | Path, data: str | Path, *, quiet: bool = True, **settings: Any
) -> "Evaluation":
    """Score a bundle on labelled data. `settings` may hold the job's `reading`."""
    from tumorboard.folders import scratch_folder
    from tumorboard.inference.evaluation import evaluate_audit
    from tumorboard.reports.screen import Screen

    predictor = load(model)
    with scratch_folder() as scratch:
        audited = _audit(data, scratch, quiet, settings)
        with Screen(quiet, stderr=True).counter("scoring") as progress:
            return evaluate_audit(predictor, audited, progress)


def _audit(data: str | Path, scratch: Path, quiet: bool, settings: dict[str, Any]) -> "Audit":
    from tumorboard.bundles.store import local_path
    from tumorboard.datasets.audit import audit_data
    from tumorboard.job import load_job
    from tumorboard.reports.screen import Screen

    options = load_job(None, settings.items()).reading
    with Screen(quiet, stderr=True).counter("auditing") as progress:
        return audit_data(local_path(data), scratch, options, progress)
