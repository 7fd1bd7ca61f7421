"""The Python API. Each function imports what it needs, so `import tumorboard` stays quick."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorboard.installation import missing_packages_explained

if TYPE_CHECKING:
    from tumorboard.comparison.compare import StudyComparison
    from tumorboard.datasets.audit import Audit
    from tumorboard.inference.evaluation import Evaluation
    from tumorboard.inference.predictor import Predictor
    from tumorboard.pipeline.run import Run
    from tumorboard.pipeline.stages.publish import Trained
    from tumorboard.scans.acquisition import Overrides


@missing_packages_explained()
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
    with _run(job, data, task, store, time_limit, quiet, settings) as run:
        from tumorboard.pipeline.train import train

        return train(run)


@missing_packages_explained()
def plan(
    file: str | Path,
    job: str | Path | None = None,
    *,
    data: str | Path | None = None,
    task: str | None = None,
    store: str | Path | None = None,
    time_limit: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> None:
    """Save what `train` would do as a job file, with every step count written in."""
    with _run(job, data, task, store, time_limit, quiet, settings) as run:
        from tumorboard.pipeline.save_plan import save_plan

        save_plan(run, Path(file))


def _run(
    job: str | Path | None,
    data: str | Path | None,
    task: str | None,
    store: str | Path | None,
    time_limit: str | None,
    quiet: bool,
    settings: dict[str, Any],
) -> AbstractContextManager["Run"]:
    started = time.monotonic()
    from tumorboard.job import load_job

    named = {"data": data, "task": task, "store": store, "time_limit": time_limit}
    given = [(key, value) for key, value in named.items() if value is not None]
    loaded = load_job(job, [*settings.items(), *given])

    from tumorboard.pipeline.run import open_run
    from tumorboard.reports.screen import Screen

    return open_run(loaded, Screen(quiet), started)


def load(model: str | Path, *, exact: bool = False) -> "Predictor":
    """Open a store, a version or an exported file. `exact` runs every member in float32."""
    from tumorboard.bundles.store import open_bundle
    from tumorboard.inference.predictor import Predictor

    return Predictor(open_bundle(model), exact)


@missing_packages_explained()
def compare(
    model: "str | Path | Predictor",
    before: Any,
    after: Any,
    *,
    different_patients: bool = False,
    series_before: "Overrides | None" = None,
    series_after: "Overrides | None" = None,
) -> "StudyComparison":
    """Measure the change in each lesion between two studies, each given as `predict` takes it."""
    from tumorboard.comparison.compare import compare_scans
    from tumorboard.inference.inputs import read_input
    from tumorboard.scans.in_memory import Geometry

    predictor = load(model) if isinstance(model, str | Path) else model
    first, second = (
        read_input(study, predictor.preprocess.sequences, series, Geometry())
        for study, series in ((before, series_before), (after, series_after))
    )
    return compare_scans(predictor, first, second, different_patients)


def export_model(model: str | Path, file: str | Path) -> str:
    """Save a model as one new file, which `load` and every command take. Returns its version."""
    from tumorboard.bundles.model_file import write_model_file
    from tumorboard.bundles.store import open_bundle
    from tumorboard.storage import open_storage

    bundle = open_bundle(model)
    write_model_file(bundle, open_storage(file))
    return bundle.manifest.version


@missing_packages_explained()
def audit(data: str | Path, *, quiet: bool = True, **settings: Any) -> "Audit":
    """Read every scan once and report what is there. `settings` may hold the job's `reading`."""
    with _audited(data, quiet, settings) as audited:
        return audited


@missing_packages_explained()
def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    against: str | Path | None = None,
    report: str | Path | None = None,
    out: str | Path | None = None,
    group_by: str | Sequence[str] = (),
    save_masks: bool = False,
    save_overlays: bool = False,
    quiet: bool = True,
    **settings: Any,
) -> "Evaluation":
    """Score a bundle on labelled data. `out` is a folder for the report, the tables and masks."""
    from tumorboard.batch.evaluation import EvaluationFiles
    from tumorboard.inference.evaluation import examine, with_absences
    from tumorboard.inference.groups import require_columns
    from tumorboard.reports.screen import Screen

    predictor, *others = (load(one) for one in (model, against) if one is not None)
    columns = [group_by] if isinstance(group_by, str) else list(dict.fromkeys(group_by))
    folder, page = (None if one is None else Path(one) for one in (out, report))
    files = EvaluationFiles(predictor, folder, page, columns, save_masks, save_overlays)
    with _audited(data, quiet, settings) as audited:
        require_columns(audited, columns)
        with Screen(quiet, stderr=True).counter("scoring") as progress:
            own = examine(predictor, audited, progress, partial(files.save_case, audited))
            own = with_absences(own, predictor, audited, progress)
            rivals = [examine(other, audited, progress) for other in others]
        return files.finish(audited, own, own.summary(audited, columns, *rivals), str(data))


@contextmanager
def _audited(data: str | Path, quiet: bool, settings: dict[str, Any]) -> Iterator["Audit"]:
    """The cases' files are there for as long as the context lasts."""
    from tumorboard.datasets.audit import audit_data
    from tumorboard.folders import scratch_folder
    from tumorboard.job import load_job
    from tumorboard.reports.screen import Screen
    from tumorboard.storage.mirror import local_data

    options = load_job(None, settings.items()).reading
    with scratch_folder() as scratch, local_data(data) as path:
        with Screen(quiet, stderr=True).counter("auditing") as progress:
            audited = audit_data(path, scratch, options, progress)
        yield audited
