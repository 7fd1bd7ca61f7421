"""Grey-level co-occurrence features of a picture's most suspect region."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tumorboard.preprocess.fuzzy_c_means import fuzzy_c_means
from tumorboard.preprocess.steps import large_parts
from tumorboard.schema import Record

TEXTURE = "texture"
"""The name by which a head asks for these features."""
# ASM, the sum of squares, is what is often called energy.
_PROPERTIES = ("contrast", "correlation", "entropy", "ASM", "homogeneity")
_SEED_QUANTILES = ((0, 0.05), (0.35, 0.45), (0.65, 0.75), (0.97, 1))
_BODY_LEVEL = 0.1
_FEWEST_PIXELS = 16


class Texture(Record):
    region: Literal["fuzzy_c_means", "body"] = "fuzzy_c_means"
    distances: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)] = (1, 2, 4)
    angles: Annotated[tuple[float, ...], Field(min_length=1)] = (0, 45, 90, 135)
    levels: Annotated[int, Field(ge=2, le=255)] = 32

    def measure(self, image: np.ndarray) -> np.ndarray:
        """For a prepared (channels, rows, columns) image: properties by distances by angles."""
        grey = image.astype(np.float32).mean(0)
        region = grey > _BODY_LEVEL
        if self.region == "fuzzy_c_means":
            region = brightest_cluster(grey, region)
        levels = (grey / max(grey.max(), 1e-6) * self.levels).clip(0, self.levels - 1)
        return self.of_levels(levels.astype(np.uint8), region)

    def of_levels(self, levels: np.ndarray, region: np.ndarray) -> np.ndarray:
        from skimage.feature import graycomatrix, graycoprops

        # One more level stands for "outside", and the pairs that touch it are dropped.
        marked = np.where(region, levels, self.levels).astype(np.uint8)
        angles = np.radians(self.angles)
        pairs = graycomatrix(marked, self.distances, angles, self.levels + 1, symmetric=True)
        values = [graycoprops(pairs[:-1, :-1], name) for name in _PROPERTIES]
        return np.ravel(values).astype(np.float32)


def brightest_cluster(grey: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The largest patch of the brightest cluster. Bands of intensity are the labelled pixels."""
    values = grey[body]
    if values.size < _FEWEST_PIXELS:
        return body
    bands = np.quantile(values, _SEED_QUANTILES)
    inside = (values[:, None] >= bands[:, 0]) & (values[:, None] <= bands[:, 1])
    given = inside / np.maximum(1, inside.sum(1, keepdims=True))
    centres, memberships = fuzzy_c_means(values[:, None], given)
    cluster = np.zeros_like(body)
    cluster[body] = memberships.argmax(1) == centres.argmax()
    return large_parts(cluster, 1) if cluster.any() else body
