"""Finding the fastest way to run a member that keeps its validation scores."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import INT8_FILE, ONNX_FILE
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.inference.variants import REFERENCE, available, fastest_first, seconds_for
from tumorboard.training.lesson import Lesson
from tumorboard.workers import ordered_map

_WORTH_SPEEDING_UP = 0.0005
_FEWEST_WINDOWS, _MOST_WINDOWS = 24, 192
_SECONDS_TO_CHECK = 1.5
_CALIBRATION_WINDOWS = 16
_MOST_DIFFERENCE = 0.015
_SHARE_OF_TIME_LIMIT = 0.04


def seconds_to_compile(window_seconds: float, weights: int, time_limit: float | None) -> float:
    """An estimate, or zero where it would not repay its share of the time limit."""
    checking = np.clip(_SECONDS_TO_CHECK, _FEWEST_WINDOWS * window_seconds, 400 * window_seconds)
    seconds = float(1.5 + weights / 6e6 + 30 * window_seconds + checking)
    affordable = time_limit is None or seconds <= _SHARE_OF_TIME_LIMIT * time_limit
    return seconds if affordable and window_seconds > _WORTH_SPEEDING_UP else 0.0


def choose_variants(
    folder: Path, lesson: Lesson, witness: Member, weights: int, time_limit: float | None
) -> tuple[str, ...]:
    """Fastest first, ending in the reference. An int8 model that is kept stays in the folder."""
    at_once, threads = share_cores(len(lesson.window))
    examples, exact = lesson.examples(), OnnxRuntime(folder / ONNX_FILE, threads)
    window_seconds = seconds_for(exact, examples[:1])
    if not (lesson.held_out and seconds_to_compile(window_seconds, weights, time_limit)):
        return (REFERENCE,)
    # Whatever cannot be quantised is then left out of the timing, as its file is missing.
    with suppress(Exception):
        _quantise(folder, lesson.feed().batch(0, _CALIBRATION_WINDOWS)["image"].numpy())
    ranked = fastest_first(available(), folder.joinpath, examples.shape[1:], threads)

    count = int(np.clip(_SECONDS_TO_CHECK / window_seconds / 2, _FEWEST_WINDOWS, _MOST_WINDOWS))
    feed, task = lesson.feed(training=0, held_out=1), lesson.task
    batches = [feed.batch(number, 1) for number in range(count)]
    truths = [batch["target"][0].numpy() > 0.5 for batch in batches]

    def logits(runtime: Runtime) -> list[np.ndarray]:
        outputs = ordered_map(lambda batch: runtime(batch["image"].numpy()), batches, at_once)
        return [output[0, : len(task.outputs)] for output in outputs]

    def score(answers: list[np.ndarray]) -> float:
        tallies = np.stack(list(map(task.tally, answers, truths)))
        return task.scores(tallies, np.zeros(count, int))[task.headline] or 0.0

    served, unseen = logits(exact), logits(witness.runtime)
    before = list(map(task.activate, unseen))
    kept = []
    for variant, runtime in ranked.items():
        if variant == REFERENCE or variant.endswith("float32"):
            kept.append(variant)
            break
        # The served network may have trained on these cases, and be too sure of them to show harm.
        # So its rounding errors are added to the logits of a network that has not.
        moved = zip(unseen, logits(runtime), served, strict=True)
        after = [task.activate(base + rounded - plain) for base, rounded, plain in moved]
        close = np.mean(list(map(task.difference, before, after))) <= _MOST_DIFFERENCE
        if close and score(after) >= score(before) - task.tolerance:
            kept.append(variant)
            break
    if "int8" not in kept[0]:
        (folder / INT8_FILE).unlink(missing_ok=True)
    return tuple(dict.fromkeys([*kept, REFERENCE]))


def _quantise(folder: Path, images: np.ndarray) -> None:
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        remaining = iter(images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            image = next(self.remaining, None)
            return None if image is None else {"image": image[None]}

    source, target = folder / ONNX_FILE, folder / INT8_FILE
    nodes = onnx.load(source).graph.node
    computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
    onnxruntime.set_default_logger_severity(4)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            if any(node.op_type == "Softmax" for node in nodes):
                # A transformer's activations have outliers, so they are scaled as they come.
                quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True)
                return
            convolutions = [node.name for node in nodes if node.op_type == "Conv"]
            # A small constant that keeps a divisor from zero would be rounded away.
            offsets = [n.name for n in nodes if n.op_type == "Add" and {*n.input} - computed]
            quantization.quantize_static(
                source,
                target,
                Images(),
                op_types_to_quantize=["Conv", "Add", "Relu", "Clip"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=[convolutions[0], convolutions[-1], *offsets],
            )
    finally:
        logging.disable(logging.NOTSET)
