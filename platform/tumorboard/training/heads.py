"""Fitting heads on the features that trained members gave for training cases."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.bee_colony import select_features
from tumorboard.ensemble.predictions import pack
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.members.adapters import Standardised
from tumorboard.members.build import build_member
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.preprocess.texture import TEXTURE, Texture
from tumorboard.tasks import Task
from tumorboard.training.config import Outcome, TrainConfig
from tumorboard.training.loop import train_network
from tumorboard.training.trained import TrainedMember
from tumorboard.workers import ordered_map, usable_cores

_BATCH_SIZE = 32
_STEPS = 600


def choose_head_cases(
    examples: Cache, held_out: Sequence[int], count: int, seed: int
) -> tuple[int, ...]:
    """About `count` training cases, in the classes' own proportions and of every class."""
    training = np.setdiff1d(np.arange(len(examples)), held_out)
    labels = examples.subset(training).stack("target").argmax(1)
    random, share = np.random.default_rng(seed), min(1, count / len(labels))
    by_class = (random.permutation(training[labels == label]) for label in np.unique(labels))
    chosen = np.concatenate([one[: max(2, round(share * len(one)))] for one in by_class])
    return tuple(np.sort(chosen).tolist())


@dataclass(frozen=True)
class HeadTrainer:
    task: Task
    examples: Cache
    """The held-out cases, and then those that the heads learn from."""
    held_out: int
    patients: np.ndarray
    texture: Texture | None
    seed: int

    def fit(
        self, specs: Sequence[MemberSpec], backbones: Mapping[str, TrainedMember], scratch: Path
    ) -> Iterator[TrainedMember]:
        """On the CPU, whatever the backbones trained on: a head takes a second or two."""
        targets, training = self.examples.stack("target"), slice(self.held_out, None)

        @cache
        def features(source: str) -> np.ndarray:
            if source == TEXTURE and (texture := self.texture):
                images = (self.examples.get(case, "image") for case in range(len(targets)))
                return np.stack(list(ordered_map(texture.measure, images, usable_cores())))
            return backbones[source].predictions.stack("features")

        @cache
        def table(inputs: tuple[str, ...], select: bool) -> tuple[np.ndarray, ...]:
            raw = np.concatenate([*map(features, inputs)], 1, dtype=np.float32)
            centre, spread = raw[training].mean(0), raw[training].std(0)
            # A feature that never varied must not be blown up when it does.
            scale = np.where(spread > 1e-4, spread, np.float32(1))
            columns = np.arange(raw.shape[1])
            if select:
                scaled, labels = (raw[training] - centre) / scale, targets[training].argmax(1)
                columns = select_features(scaled, labels, self.patients[training], self.seed)
            return raw, columns, centre[columns], scale[columns]

        for seed, spec in enumerate(specs, self.seed):
            raw, columns, centre, scale = table(spec.inputs, bool(spec.select))
            rows = (raw[training][:, columns] - centre) / scale
            config = self._config(spec, rows, targets[training], seed, scratch)
            with warnings.catch_warnings(action="ignore"):
                io = IOSpec(1, len(self.task.outputs), config.window, dense=False)
                built = build_member(spec, io, seed)
                result = train_network(built.network, config, torch.device("cpu"))
            network = Standardised(built.network, columns, centre, scale)
            run = TorchRuntime(network)
            predictions = (
                {"probabilities": pack(self.task.activate(run(row[None])[0])), "target": pack(one)}
                for row, one in zip(raw[: self.held_out], targets, strict=False)
            )
            yield TrainedMember(
                spec,
                replace(built, network=network),
                network,
                config,
                [Outcome(**result.notes)],
                Cache.write(scratch / f"{spec.name}.predictions", predictions),
                # Between cases: on a case itself, rounding may break a tie either way.
                examples=(0.6 * raw[:2] + 0.4 * raw[-2:]).astype(np.float32),
            )

    def _config(
        self, spec: MemberSpec, rows: np.ndarray, targets: np.ndarray, seed: int, scratch: Path
    ) -> TrainConfig:
        examples = (
            {"image": row[None, :, None], "target": target, "amounts": target / 255}
            for row, target in zip(rows, targets, strict=True)
        )
        batch_size = spec.batch_size or _BATCH_SIZE
        return TrainConfig(
            name=str(spec.name),
            task=self.task,
            window=(rows.shape[1], 1),
            spacing=None,
            cache=Cache.write(scratch / f"{spec.name}.features", examples),
            augmentation=None,
            batch_size=batch_size,
            learning_rate=spec.learning_rate or 3e-3,
            steps=spec.steps or math.ceil((spec.epochs or 0) * len(rows) / batch_size) or _STEPS,
            most_steps=_STEPS,
            precision="float32",
            seed=seed,
        )
