"""Semi-supervised fuzzy c-means as a segmenter: each voxel joins the clusters of its intensity."""

import numpy as np
import torch

from tumorboard.members.fitted import Fitted
from tumorboard.preprocess.fuzzy_c_means import fuzzy_c_means

_VOXELS = 40_000
_LABELLED_EACH = 2_000


class CMeans(Fitted):
    centres: torch.Tensor
    regions: torch.Tensor
    """(outputs, clusters): which clusters make up each region."""

    def __init__(
        self, channels: int, outputs: int, background_clusters: int = 4, alpha: float | None = None
    ) -> None:
        super().__init__()
        self.background_clusters, self.alpha = background_clusters, alpha
        self.keep(centres=np.zeros((1, channels)), regions=np.zeros((outputs, 1)))

    def fit(self, images: np.ndarray, targets: np.ndarray, seed: int) -> None:
        random = np.random.default_rng(seed)
        voxels = np.moveaxis(images, 1, -1).reshape(-1, images.shape[1])
        inside = np.moveaxis(targets > 0.5, 1, -1).reshape(len(voxels), -1)
        # A cluster for each combination of regions, and bands of brightness for the background.
        lesion = np.flatnonzero(inside.any(1))
        combinations, which = np.unique(inside[lesion], axis=0, return_inverse=True)
        groups = [lesion[which.ravel() == number] for number in range(len(combinations))]
        drawn = random.integers(len(voxels), size=_VOXELS)
        background = drawn[~inside[drawn].any(1)]
        by_brightness = background[voxels[background].sum(1).argsort()]
        groups += np.array_split(by_brightness, self.background_clusters)
        labelled = np.concatenate([random.choice(group, _LABELLED_EACH) for group in groups])
        given = np.zeros((len(labelled) + _VOXELS, len(groups)))
        given[: len(labelled)] = np.eye(len(groups)).repeat(_LABELLED_EACH, 0)
        centres, _ = fuzzy_c_means(voxels[np.concatenate([labelled, drawn])], given, self.alpha)
        regions = np.pad(combinations.T, ((0, 0), (0, self.background_clusters)))
        self.keep(centres=centres, regions=regions.astype(float))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        voxels = batch.movedim(1, batch.ndim - 1).unsqueeze(-2)
        nearness = 1 / (((voxels - self.centres) ** 2).sum(-1) + 1e-6)
        share = (nearness / nearness.sum(-1, keepdim=True) @ self.regions.T).clamp(1e-3, 1 - 1e-3)
        return (share.log() - (1 - share).log()).movedim(batch.ndim - 1, 1)
