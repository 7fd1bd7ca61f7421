"""Training batches. Each depends only on the seed and its step, so a run can resume anywhere."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch

from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.predictions import BYTE_SCALE
from tumorboard.workers import ordered_map

Batch = dict[str, torch.Tensor]
_SHARE_ON_LESION = 0.5
_SHARE_OF_FREE_MEMORY = 0.2
_CASES_KEPT_OPEN = 100
_SLICES_ASTRAY = 4
_CPU = torch.device("cpu")


class BatchLoader:
    def __init__(
        self,
        cache: Cache,
        weights: np.ndarray,
        window: Sequence[int],
        names: Sequence[str],
        seed: int,
        slice_axes: Sequence[int],
        device: torch.device = _CPU,
    ) -> None:
        """`weights` is how often to draw each case, and `names` the arrays that a batch has.

        With a 2D window, volumes give slices across one of `slice_axes`.
        """
        self._cache, self._window, self._names = cache, tuple(window), names
        self._edges, self._seed, self._device = np.cumsum(weights, dtype=float), seed, device
        self._slice_axes, self._recent = slice_axes, self._load
        self._round = lru_cache(2)(self._shuffled_round)
        self._resident: list[Batch] | None = None
        if device.type == "cuda":
            room = _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
            shapes = (cache.shape(case, name) for case in range(len(cache)) for name in names)
            if 2 * sum(map(math.prod, shapes)) < room:
                self.keep_on_device()

    def keep_on_device(self) -> None:
        self._resident = [self._load(case) for case in range(len(self._cache))]

    def batches(self, first_step: int, size: int, part: slice) -> Iterator[Batch]:
        """Those of the next steps are read on another thread while this one trains."""
        self._recent = lru_cache(_CASES_KEPT_OPEN)(self._load)
        ahead = ordered_map(
            lambda step: self._read(step, size, part), itertools.count(first_step), 1
        )
        return map(self._as_floats, ahead)

    def batch(self, step: int, size: int, part: slice = slice(None)) -> Batch:
        """Float tensors on the device. Workers that share a batch each take a `part`."""
        return self._as_floats(self._read(step, size, part))

    def _read(self, step: int, size: int, part: slice) -> Batch:
        examples = []
        for position in range(step * size, (step + 1) * size)[part]:
            number, place = divmod(position, len(self._edges))
            case = int(self._round(number)[place])
            example = self._resident[case] if self._resident else self._recent(case, _CPU)
            if (shape := example["image"].shape[1:]) != self._window:
                random = np.random.default_rng([self._seed, 1, position])
                points = self._cache.get(case, "points")
                if len(shape) > len(self._window):
                    example, points = _slice(
                        example, points, random.choice(self._slice_axes), random
                    )
                patch = _patch(example["image"].shape[1:], self._window, points, random)
                example = {name: tensor[patch] for name, tensor in example.items()}
            examples.append(example)
        return {name: self._stacked([one[name] for one in examples]) for name in self._names}

    def _stacked(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        if self._resident:
            return torch.stack(tensors)
        # By NumPy: PyTorch would start a second set of threads beside those that train.
        stacked = torch.from_numpy(np.ascontiguousarray([one.numpy() for one in tensors]))
        if self._device.type != "cuda":
            return stacked
        with torch.cuda.device(self._device):
            return stacked.pin_memory()

    def _as_floats(self, batch: Batch) -> Batch:
        return {
            name: one.to(self._device, non_blocking=True).float()
            / (1 if name == "image" else BYTE_SCALE)
            for name, one in batch.items()
        }

    def _load(self, case: int, device: torch.device | None = None) -> Batch:
        arrays = {name: torch.from_numpy(self._cache.get(case, name)) for name in self._names}
        return {name: tensor.to(device or self._device) for name, tensor in arrays.items()}

    def _shuffled_round(self, number: int) -> np.ndarray:
        """Each case comes up as near to its share as whole numbers allow."""
        random, count = np.random.default_rng([self._seed, 0, number]), len(self._edges)
        marks = (np.arange(count) + random.random()) * self._edges[-1] / count
        return random.permutation(np.searchsorted(self._edges[:-1], marks))


def _slice(
    example: Batch, points: np.ndarray, axis: int, random: np.random.Generator
) -> tuple[Batch, np.ndarray]:
    """Its axes are reversed, so that left to right runs across it as in a picture."""
    depth, regions = example["image"].shape[1 + axis], points[points[:, 0, 0] >= 0]
    number = int(random.integers(depth))
    if len(regions) and random.random() < _SHARE_ON_LESION:
        astray = random.integers(-_SLICES_ASTRAY, _SLICES_ASTRAY + 1)
        number = int(np.clip(random.choice(random.choice(regions))[axis] + astray, 0, depth - 1))
    slices = {name: one.select(1 + axis, number).transpose(1, 2) for name, one in example.items()}
    return slices, np.delete(points, axis, -1)[..., ::-1]


def _patch(
    shape: Sequence[int], window: Sequence[int], points: np.ndarray, random: np.random.Generator
) -> tuple[slice, ...]:
    size = np.array(window)
    regions = points[points[:, 0, 0] >= 0]
    if len(regions) and random.random() < _SHARE_ON_LESION:
        centre = random.choice(random.choice(regions)) + random.uniform(-0.3, 0.3, len(size)) * size
    else:
        centre = random.uniform(0, shape)
    starts = (centre - size / 2).clip(0, np.array(shape) - size).round().astype(int)
    return (slice(None), *map(slice, starts, starts + size))
