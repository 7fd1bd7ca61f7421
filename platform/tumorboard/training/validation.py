"""Predicting the cases that a network did not train on. The worker that trained it does this."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tumorboard.datasets.cache import Arrays
from tumorboard.ensemble.predictions import pack
from tumorboard.inference.members import Member
from tumorboard.members.build import assemble
from tumorboard.members.spec import IOSpec, MemberSpec, Precision
from tumorboard.preprocess.windows import count_windows, windows_in_a_batch
from tumorboard.training.checkpoints import Tensors
from tumorboard.training.config import TrainConfig
from tumorboard.training.precision import reduced
from tumorboard.training.trainer import channels_last, move_to
from tumorboard.workers import batched


@dataclass(frozen=True)
class Validation:
    """One member's out-of-fold predictions for one fold."""

    spec: MemberSpec
    network: nn.Module
    io: IOSpec
    config: TrainConfig
    head_cases: tuple[int, ...] = ()
    """Training cases whose features a head needs as well."""

    @property
    def cases(self) -> tuple[int, ...]:
        return self.config.held_out + self.head_cases

    def seconds(self, cases: Sequence[int], device: torch.device, precision: Precision) -> float:
        """How long `predict` will take, from one batch of windows."""
        cache, window = self.config.cache, self.config.window
        windows = sum(count_windows(cache.shape(case, "image")[1:], window) for case in cases)
        if not windows:
            return 0.0
        member, count = self._member(device, precision), min(4, windows_in_a_batch(window))
        images = list(self.config.loader().batch(0, count)["image"].numpy())
        for _ in range(2):  # the first pays for choosing kernels
            started = time.monotonic()
            for output in member(images):
                pack(output.probabilities)
        return (time.monotonic() - started) * windows / count

    def predict(
        self, cases: Sequence[int], weights: Tensors, device: torch.device, precision: Precision
    ) -> Iterator[tuple[str, Arrays]]:
        load_weights(self.spec, self.network, weights)
        member, cache = self._member(device, precision), self.config.cache
        for batch in batched(cases, windows_in_a_batch(self.config.window)):
            outputs = member([cache.get(case, "image") for case in batch])
            for case, output in zip(batch, outputs, strict=True):
                arrays = {"probabilities": pack(output.probabilities), "features": output.features}
                yield str(case), arrays | {"target": pack(cache.get(case, "target"))}

    def _member(self, device: torch.device, precision: Precision) -> Member:
        network = assemble(self.spec, [self.network], self.io)
        move_to(network, device).eval()
        # A head is served on exact features, so it must be fitted to such.
        precision = "float32" if self.head_cases else precision

        def run(batch: np.ndarray) -> np.ndarray:
            with torch.no_grad(), reduced(network, device, precision):
                logits = network(channels_last(torch.from_numpy(batch).to(device)))
            return logits.float().contiguous().cpu().numpy()

        return Member(self.config.task, self.config.window, run)


def load_weights(spec: MemberSpec, network: nn.Module, weights: Tensors) -> nn.Module:
    """A member that shares another's weights has no use for that one's last layers."""
    if spec.shares:
        weights = {name: weights[name] for name in network.state_dict()}
    network.load_state_dict(weights)
    return network
