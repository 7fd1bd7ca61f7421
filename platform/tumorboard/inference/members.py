"""Trained members at work: networks on prepared images, and heads on their features."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import ONNX_FILE, member_folder
from tumorboard.inference.backends import REFERENCE, runtime_for
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.preprocess.windows import run_windows
from tumorboard.tasks import Task


class MemberOutput(NamedTuple):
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
    backend: str = REFERENCE

    def __call__(self, images: Sequence[np.ndarray]) -> list[MemberOutput]:
        count = len(self.task.outputs)
        return [
            MemberOutput(self.task.activate(output[:count]), output[count:])
            for output in run_windows(self.runtime, images, self.window)
        ]

    def from_features(
        self, member_outputs: Mapping[str, MemberOutput], measured: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """A head's probabilities, with no network run again."""
        features = joined_features(self.inputs, member_outputs, measured)
        return self.task.activate(self.runtime(features[None])[0])


class Members:
    """A bundle's members by name, each loaded when it is first needed."""

    def __init__(self, bundle: Bundle, threads: int, exact: bool = False) -> None:
        self._bundle, self._threads, self._exact = bundle, threads, exact
        panels = bundle.manifest.panels
        self._records = {one.name: (panel, one) for panel in panels for one in panel.members}
        self._loaded: dict[str, Member] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getitem__(self, name: str) -> Member:
        with self._locks[name]:
            if name not in self._loaded:
                self._loaded[name] = self._load(name)
        return self._loaded[name]

    def replace(self, members: Mapping[str, Member]) -> None:
        self._loaded |= members

    def _load(self, name: str) -> Member:
        panel, record = self._records[name]
        window = panel.preprocessing.window
        if record.inputs or self._exact:
            file = self._bundle.file(f"{member_folder(name)}/{ONNX_FILE}")
            threads = 1 if record.inputs else self._threads
            return Member(panel.task, window, OnnxRuntime(file, threads), record.inputs)
        shape = (len(panel.preprocessing.channels.names), *window)
        backend, runtime = runtime_for(self._bundle, record, shape, self._threads)
        return Member(panel.task, window, runtime, backend=backend)


def joined_features(
    inputs: Sequence[str],
    member_outputs: Mapping[str, MemberOutput],
    measured: Mapping[str, np.ndarray],
) -> np.ndarray:
    parts = [
        measured[name] if name in measured else member_outputs[name].features for name in inputs
    ]
    return np.concatenate(parts, dtype=np.float32)
