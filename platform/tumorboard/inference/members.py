"""Trained members at work: networks on prepared images, and heads on their features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import ONNX_FILE, MemberRecord, Panel, member_folder
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.inference.windows import run_windows
from tumorboard.tasks import Task


class Opinion(NamedTuple):
    probabilities: np.ndarray
    features: np.ndarray
    """Empty unless a head uses them."""


@dataclass(frozen=True)
class Member:
    task: Task
    window: tuple[int, ...]
    runtime: Runtime
    inputs: tuple[str, ...] = ()
    """For a head, where its features come from."""

    @classmethod
    def load(cls, bundle: Bundle, panel: Panel, record: MemberRecord, threads: int) -> "Member":
        runtime = OnnxRuntime(bundle.file(f"{member_folder(record.name)}/{ONNX_FILE}"), threads)
        return cls(panel.task, panel.preprocessing.window, runtime, record.inputs)

    def __call__(self, images: Sequence[np.ndarray]) -> list[Opinion]:
        count = len(self.task.outputs)
        return [
            Opinion(self.task.activate(output[:count]), output[count:])
            for output in run_windows(self.runtime, images, self.window)
        ]

    def conclude(
        self, opinions: Mapping[str, Opinion], measured: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """A head's probabilities, with no network run again."""
        features = joined_features(self.inputs, opinions, measured)
        return self.task.activate(self.runtime(features[None])[0])


def joined_features(
    inputs: Sequence[str], opinions: Mapping[str, Opinion], measured: Mapping[str, np.ndarray]
) -> np.ndarray:
    parts = [measured[name] if name in measured else opinions[name].features for name in inputs]
    return np.concatenate(parts, dtype=np.float32)
