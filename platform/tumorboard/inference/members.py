"""Trained members at work: networks on prepared images, and heads on their features."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import ONNX_FILE, Manifest, member_folder
from tumorboard.inference.backends import REFERENCE, runtime_for
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.preprocess.windows import run_windows
from tumorboard.tasks import Task


class MemberOutput(NamedTuple):
    probabilities: np.ndarray
    features: np.ndarray
    """Empty unless a head uses them."""


Outputs = Mapping[str, MemberOutput]
"""For one scan, by member."""
Wave = Mapping[str, Sequence[np.ndarray]]
"""The images that each network is to see."""
WaveOutputs = Mapping[str, Sequence[Outputs]]


def network_of(manifest: Manifest) -> dict[str, str]:
    """For each member, the one whose network answers for it: itself, unless it shares one."""
    return {one.name: one.shares or one.name for p in manifest.panels for one in p.members}


def served_networks(manifest: Manifest) -> list[str]:
    """Those that may run on a scan."""
    networks = network_of(manifest)
    return list(dict.fromkeys(networks[name] for p in manifest.panels for name in p.networks))


def joint_columns(tasks: Sequence[Task], window: Sequence[int]) -> list[slice]:
    """Where each task's logits lie in a row of the network that answers for them all."""
    sizes = [len(task.outputs) * (math.prod(window) if task.dense else 1) for task in tasks]
    return [slice(sum(sizes[:place]), sum(sizes[: place + 1])) for place in range(len(sizes))]


@dataclass(frozen=True)
class Member:
    task: Task
    window: tuple[int, ...]
    runtime: Runtime
    inputs: tuple[str, ...] = ()
    """For a head, where its features come from."""
    backend: str = REFERENCE
    columns: slice | None = None
    """Its part of the output, where the network answers for several members."""

    def __call__(self, images: Sequence[np.ndarray]) -> list[MemberOutput]:
        return list(map(self.read, run_windows(self.runtime, images, self.window)))

    def read(self, output: np.ndarray) -> MemberOutput:
        """From what the network gave for one image."""
        if self.columns:
            output = output[self.columns].reshape(-1, *(self.window if self.task.dense else ()))
        count = len(self.task.outputs)
        return MemberOutput(self.task.activate(output[:count]), output[count:])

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
        self._answered_by: dict[str, list[str]] = {name: [name] for name in self._records}
        for name, network in network_of(bundle.manifest).items():
            if name != network:
                self._answered_by[network].append(name)
        self._loaded: dict[str, Member] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getitem__(self, name: str) -> Member:
        with self._locks[name]:
            if name not in self._loaded:
                self._loaded[name] = self._load(name)
        return self._loaded[name]

    def replace(self, members: Mapping[str, Member]) -> None:
        self._loaded |= members

    def run(self, wave: Wave, before_each: Callable[[], None] = lambda: None) -> WaveOutputs:
        """Each network runs once, and gives the outputs of all the members that it answers for."""
        results: dict[str, list[dict[str, MemberOutput]]] = {}
        for network, images in wave.items():
            before_each()
            results[network], logits = [{} for _ in images], {}
            for name in self._answered_by[network]:
                member = self[name]
                if member.runtime not in logits:  # they differ only after `replace`
                    logits[member.runtime] = run_windows(member.runtime, images, member.window)
                for outputs, one in zip(results[network], logits[member.runtime], strict=True):
                    outputs[name] = member.read(one)
        return results

    def warm_up(self, networks: Sequence[str]) -> None:
        """A network's first run is slow, and should not be a client's."""
        for name in networks:
            self.run({name: [np.ones(self._shape(name), np.float16)]})

    def _shape(self, name: str) -> tuple[int, ...]:
        preprocessing = self._records[name][0].preprocessing
        return (len(preprocessing.channels.names), *preprocessing.window)

    def _load(self, name: str) -> Member:
        panel, record = self._records[name]
        window, names = panel.preprocessing.window, self._answered_by[record.shares or name]
        tasks = [self._records[one][0].task for one in names]
        columns = joint_columns(tasks, window)[names.index(name)] if len(names) > 1 else None
        if record.shares:
            return replace(self[record.shares], task=panel.task, columns=columns)
        if record.inputs or self._exact:
            file = self._bundle.file(f"{member_folder(name)}/{ONNX_FILE}")
            runtime: Runtime = OnnxRuntime(file, 1 if record.inputs else self._threads)
            return Member(panel.task, window, runtime, record.inputs, columns=columns)
        backend, runtime = runtime_for(self._bundle, record, self._shape(name), self._threads)
        return Member(panel.task, window, runtime, backend=backend, columns=columns)


def joined_features(
    inputs: Sequence[str],
    member_outputs: Mapping[str, MemberOutput],
    measured: Mapping[str, np.ndarray],
) -> np.ndarray:
    parts = [
        measured[name] if name in measured else member_outputs[name].features for name in inputs
    ]
    return np.concatenate(parts, dtype=np.float32)
