"""What each command does. Imports are inside the functions, so that `--help` answers at once."""

import json
import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tumorboard import api
from tumorboard.errors import TumorboardError

Command = Callable[[Namespace], None]
_FAILURES_SHOWN = 10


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
    options = {key: getattr(arguments, key) for key in ("data", "task", "store", "time_limit")}
    given = {key: value for key, value in options.items() if value is not None}
    api.train(arguments.job, **_settings(arguments) | given)


def predict(arguments: Namespace) -> None:
    """Write a table of predictions, and masks, for files and folders."""
    from tumorboard.reports.predictions_table import TABLE_FILE, write_predictions
    from tumorboard.reports.screen import Screen

    try:
        pool_by = re.compile(arguments.pool) if arguments.pool else None
    except re.error as error:
        raise TumorboardError(f"--pool {arguments.pool}: not a pattern: {error}.") from error
    predictor, folder, screen = api.load(arguments.model), Path(arguments.out), Screen(stderr=True)
    results = screen.track(predictor.predict_many(arguments.inputs), "predicting")
    answered, failures = write_predictions(predictor, results, folder, pool_by)
    for failure in failures[:_FAILURES_SHOWN]:
        screen.say(failure.cause)
    if not answered:
        raise TumorboardError(f"No scan in {', '.join(arguments.inputs[:4])} could be answered.")
    print(f"{answered} answered, {len(failures)} refused: see {folder / TABLE_FILE}")


def evaluate(arguments: Namespace) -> None:
    """Score a model on labelled data, keeping apart the patients that it has seen."""
    from tumorboard.reports.scores_text import print_evaluation
    from tumorboard.reports.screen import Screen

    evaluation = api.evaluate(arguments.model, arguments.data, quiet=False, **_settings(arguments))
    if arguments.json:
        print(json.dumps(evaluation.model_dump(), indent=1))
    else:
        print_evaluation(Screen(), evaluation)


def serve(arguments: Namespace) -> None:
    """Answer POST /v1/predict until stopped."""
    import time

    from tumorboard.serving.server import serving

    replicas = {}
    for text in arguments.replicas:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d{0,2})", text)):
            raise TumorboardError(f"--replicas {text}: write STAGE=N, with N from 1 to 999.")
        replicas[match[1]] = int(match[2])
    with serving(arguments.model, arguments.host, arguments.port, replicas) as url:
        print(f"Serving at {url}. Try: curl -F file=@SCAN {url}/v1/predict", flush=True)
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


def _settings(arguments: Namespace) -> dict[str, Any]:
    from tumorboard.job import parse_setting

    return dict(map(parse_setting, arguments.set))
