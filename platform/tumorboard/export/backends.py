"""Finding the fastest way to run a member that keeps its validation scores."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import INT8_FILE, ONNX_FILE
from tumorboard.export.quantise import quantise
from tumorboard.inference.backends import REFERENCE, available, fastest_first, is_exact, seconds_for
from tumorboard.inference.members import joint_columns
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.training.config import TrainConfig
from tumorboard.workers import ordered_map

_WORTH_SPEEDING_UP = 0.0005
_FEWEST_WINDOWS, _MOST_WINDOWS = 24, 192
_SECONDS_TO_CHECK = 1.5
_CALIBRATION_WINDOWS = 16
_MOST_DIFFERENCE = 0.015
# Past this, calibrating int8 takes many gigabytes, and a few windows hold voxels enough to check.
_LARGE_WINDOW_VOXELS, _LARGE_WINDOWS = 300_000, 3


def seconds_to_choose(
    window_seconds: float, weights: int, most_seconds: float, window: Sequence[int] = ()
) -> float:
    """An estimate, or zero where it would take too long or gain nothing."""
    checking = np.clip(_SECONDS_TO_CHECK, _FEWEST_WINDOWS * window_seconds, 400 * window_seconds)
    running = 30 * window_seconds + checking
    if math.prod(window) > _LARGE_WINDOW_VOXELS:
        running = (5 + 3 * _LARGE_WINDOWS) * window_seconds
    seconds = float(1.5 + weights / 6e6 + running)
    return seconds if seconds <= most_seconds and window_seconds > _WORTH_SPEEDING_UP else 0.0


def choose_backends(
    folder: Path, members: Sequence[tuple[TrainConfig, Runtime]], weights: int, most_seconds: float
) -> tuple[str, ...]:
    """Fastest first, ending in the reference. An int8 model that is kept stays in the folder.

    `members` are those that the network answers for, each with its out-of-fold network.
    """
    config = members[0][0]
    at_once, threads = share_cores(len(config.window))
    example = config.examples()[:1]
    window_seconds = seconds_for(OnnxRuntime(folder / ONNX_FILE, threads), example)
    affordable = seconds_to_choose(window_seconds, weights, most_seconds, config.window)
    if not (config.held_out and affordable):
        return (REFERENCE,)
    backends = available()
    count = int(np.clip(_SECONDS_TO_CHECK / window_seconds / 2, _FEWEST_WINDOWS, _MOST_WINDOWS))
    if math.prod(config.window) > _LARGE_WINDOW_VOXELS:
        # Each one tried holds a gigabyte, and this one is hardly faster than the reference.
        backends, count = [one for one in backends if one != "openvino-float32"], _LARGE_WINDOWS
    else:
        with suppress(Exception):
            quantise(folder, config.loader().batch(0, _CALIBRATION_WINDOWS)["image"].numpy())
    # Without an int8 file, the backends that need one are left out.
    ranked = fastest_first(backends, folder.joinpath, example.shape[1:], threads)

    tasks = [own.task for own, _ in members]
    columns = joint_columns(tasks, config.window) if len(tasks) > 1 else [slice(None)]
    checks = [
        _score_check(*member, ranked[REFERENCE], part, count, at_once)
        for member, part in zip(members, columns, strict=True)
    ]
    kept = next(
        backend
        for backend, runtime in ranked.items()
        if is_exact(backend) or all(check(runtime) for check in checks)
    )
    if "int8" not in kept:
        (folder / INT8_FILE).unlink(missing_ok=True)
    return tuple(dict.fromkeys([kept, REFERENCE]))


def _score_check(
    config: TrainConfig,
    out_of_fold: Runtime,
    exact: Runtime,
    columns: slice,
    count: int,
    at_once: int,
) -> Callable[[Runtime], bool]:
    """Tells whether a runtime keeps one member's score on `count` held-out windows."""
    batch, task = config.loader(training=0, held_out=1).batch(0, count), config.task
    images, truths = batch["image"].numpy(), batch["target"].numpy() > 0.5
    unseen = [out_of_fold(image[None])[0, : len(task.outputs)] for image in images]

    def logits(runtime: Runtime) -> list[np.ndarray]:
        rows = (one[0][columns].ravel() for one in ordered_map(runtime, images[:, None], at_once))
        return [row[: unseen[0].size].reshape(unseen[0].shape) for row in rows]

    def score(answers: list[np.ndarray]) -> float:
        counts = np.stack(list(map(task.count, answers, truths)))
        # Each class counts on its own, where one patient's would be pooled into one answer.
        patients = np.zeros(count, int) if task.dense else np.arange(count)
        return task.scores(counts, patients)[task.headline] or 0.0

    served, before = logits(exact), list(map(task.activate, unseen))

    def keeps_score(runtime: Runtime) -> bool:
        # The served network may have trained on these cases, and be too sure of them to show harm.
        # So its rounding errors are added to the logits of a network that has not.
        moved = zip(unseen, logits(runtime), served, strict=True)
        after = [task.activate(base + rounded - plain) for base, rounded, plain in moved]
        close = np.mean(list(map(task.difference, before, after))) <= _MOST_DIFFERENCE
        return bool(close and score(after) >= score(before) - task.tolerance)

    return keeps_score
