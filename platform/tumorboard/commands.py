"""What each command does. Imports are inside the functions, so that `--help` answers at once."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tumorboard import api
from tumorboard.errors import TumorboardError

Command = Callable[[Namespace], None]
_FAILURES_SHOWN = 10
_SHARDS_WORTH_SPREADING = 5


def demo(arguments: Namespace) -> None:
    """Train on synthetic phantoms, serve the result and send it one scan."""
    from tumorboard.demo import run_demo

    run_demo(Path(arguments.out))


def audit(arguments: Namespace) -> None:
    """Report a data set's layout, problems, duplicates and leaks."""
    from tumorboard.reports.audit_text import print_audit
    from tumorboard.reports.screen import Screen

    audited = api.audit(arguments.data, quiet=False, **_settings(arguments))
    if arguments.json:
        print(json.dumps(audited.to_json(), indent=1))
    else:
        print_audit(audited, Screen().console)


def train(arguments: Namespace) -> None:
    """Train a panel of models and publish it to a store."""
    options = {
        key: getattr(arguments, key)
        for key in ("data", "task", "store", "time_limit", "cross_validate")
    }
    given = {key: value for key, value in options.items() if value is not None}
    if arguments.save_plan:
        api.plan(arguments.save_plan, arguments.job, **_settings(arguments) | given)
    else:
        api.train(arguments.job, **_settings(arguments) | given)


def predict(arguments: Namespace) -> None:
    """Write a table of predictions, and masks, for files and folders."""
    from tumorboard.batch.output import TABLE_FILE
    from tumorboard.batch.results import OK
    from tumorboard.batch.run import ShardResults, on_this_machine, predict_into
    from tumorboard.bundles.store import open_bundle
    from tumorboard.inference.router import PredictOptions
    from tumorboard.reports.screen import Screen
    from tumorboard.scans.acquisition import parse_overrides
    from tumorboard.storage import open_storage

    try:
        pool_by = re.compile(arguments.pool) if arguments.pool else None
    except re.error as error:
        raise TumorboardError(f"--pool {arguments.pool}: not a pattern: {error}.") from error

    def spread(bundle: Any, shards: Any, options: PredictOptions) -> ShardResults:
        if not os.environ.get("RAY_ADDRESS") or len(shards) < _SHARDS_WORTH_SPREADING:
            return on_this_machine(bundle, shards, options)
        from tumorboard.pipeline.batch_prediction import on_the_cluster

        return on_the_cluster(bundle, shards, options)

    bundle, out, screen = (
        open_bundle(arguments.model),
        open_storage(arguments.out),
        Screen(stderr=True),
    )
    options = PredictOptions(arguments.all_members, arguments.explain)
    series = parse_overrides(arguments.series)
    rows = predict_into(bundle, arguments.inputs, out, options, pool_by, screen, spread, series)
    causes = [row["status"] for row in rows if row["status"] != OK]
    no_seg = [f"{row['input']}: {why}" for row in rows if (why := row.get("dicom_seg_problem"))]
    for cause in (causes + no_seg)[:_FAILURES_SHOWN]:
        screen.say(cause)
    if len(causes) == len(rows):
        raise TumorboardError(f"No scan in {', '.join(arguments.inputs[:4])} could be answered.")
    doubted = sum(bool(row.get("needs_review")) for row in rows)
    print(
        f"{len(rows) - len(causes)} answered, {doubted} of them for review, and {len(causes)} "
        f"refused: see {out}/{TABLE_FILE}"
    )
    for note in (note for panel in bundle.manifest.panels for note in panel.task.notes()):
        print(note)


def evaluate(arguments: Namespace) -> None:
    """Score a model on labelled data, keeping apart the patients that it has seen."""
    from tumorboard.bundles.store import new_version
    from tumorboard.folders import run_folder
    from tumorboard.reports.scores_text import print_evaluation
    from tumorboard.reports.screen import Screen

    evaluation = api.evaluate(
        arguments.model,
        arguments.data,
        against=arguments.against,
        report=arguments.report or run_folder("evaluations") / f"{new_version()}.html",
        quiet=False,
        **_settings(arguments),
    )
    if arguments.json:
        print(json.dumps(evaluation.model_dump(), indent=1))
    else:
        print_evaluation(Screen(), evaluation)


def serve(arguments: Namespace) -> None:
    """ScanResult POST /v1/predict until stopped."""
    import time

    from tumorboard.serving.server import serving

    replicas = {}
    for text in arguments.replicas:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d{0,2})", text)):
            raise TumorboardError(f"--replicas {text}: write STAGE=N, with N from 1 to 999.")
        replicas[match[1]] = int(match[2])
    graph = replicas if replicas or arguments.graph else None
    with serving(arguments.model, arguments.host, arguments.port, graph) as url:
        print(f"Serving at {url}. Open it, or: curl -F file=@SCAN {url}/v1/predict", flush=True)
        while True:
            time.sleep(1)


def models(arguments: Namespace) -> None:
    """List a store's versions, or change which one is current."""
    from tumorboard.bundles.store import open_store
    from tumorboard.reports.scores_text import print_versions
    from tumorboard.reports.screen import Screen

    store = open_store(arguments.store)
    if (arguments.action == "promote") != (arguments.version is not None):
        raise TumorboardError("Give a VERSION with `models promote`, and only with that.")
    if arguments.action == "list":
        print_versions(Screen(), store)
    else:
        bundle = store.promote(arguments.version) if arguments.version else store.rollback()
        print(f"{bundle.manifest.version} is now current.")


def doctor(arguments: Namespace) -> None:
    """Check the devices, the cache, pretrained weights, a store and Ray."""
    from tumorboard.doctor import run_checks

    failed = []
    for name, passed, finding in run_checks(arguments.store):
        print(f"{'ok' if passed else 'FAILED':7}{name:9}{finding}", flush=True)
        failed += [name] * (not passed)
    if failed:
        raise TumorboardError(f"These checks failed: {', '.join(failed)}.")


def cache(arguments: Namespace) -> None:
    """Show or clear this machine's cache of scans and bundles."""
    from tumorboard.folders import cache_folder, cache_limit, trim_cache

    left = trim_cache(0 if arguments.action == "clear" else None)
    if arguments.action == "clear":
        print(
            f"Cleared {cache_folder()}."
            + f" {left / 1e6:.0f} MB are in use, and stay." * bool(left)
        )
    else:
        print(f"{cache_folder()} holds {left / 1e9:.2f} GB of at most {cache_limit() / 1e9:g}.")


def _settings(arguments: Namespace) -> dict[str, Any]:
    from tumorboard.job import parse_setting

    return dict(map(parse_setting, arguments.set))
