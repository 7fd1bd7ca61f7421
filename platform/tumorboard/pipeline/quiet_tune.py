"""Running Ray Tune with nothing on the user's screen, and Ctrl-C left to the command."""

import logging
from pathlib import Path
from typing import Any

from ray import tune

from tumorboard.pipeline.cluster import environment

_QUIET = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "100000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_tuner(
    trainable: Any, config: tune.TuneConfig, storage: Path, space: dict[str, Any] | None = None
) -> list[Any]:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    run = tune.RunConfig(
        storage_path=str(storage),
        verbose=0,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
    )
    with environment(_QUIET):
        grid = tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run).fit()
    return [grid[number] for number in range(len(grid))]
