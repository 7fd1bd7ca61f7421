"""Finds copies and look-alikes: an index proposes each scan's nearest few, thumbnails decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import hnswlib
import numpy as np

from tumorboard.datasets.signatures import project
from tumorboard.datasets.thumbnails import detail, is_distinctive, largest_difference

_COPY_SIMILARITY = 0.97
_COPY_LARGEST_DIFFERENCE = 0.15
_NEIGHBOUR_SIMILARITY = 0.9
_CANDIDATES = 10
_INDEX_DIMENSIONS = 128
# The index sees a projection, so its similarities are a little off.
_INDEX_MARGIN = 0.06

Pair = tuple[int, int]


@dataclass(frozen=True)
class Links:
    copies: list[Pair]
    """The same picture: identical, or saved again at another size, quality or brightness."""
    neighbours: list[Pair]
    """Very alike but not copies, as adjacent slices are; the most alike first."""


@dataclass(frozen=True, eq=False)
class Appearance:
    """What is kept of a scan to find its copies."""

    thumbnail: np.ndarray
    pixel_digest: bytes
    copy_signatures: tuple[bytes, ...] = ()
    """The signatures that it would have if it were flipped or turned."""

    @classmethod
    def of(cls, array: np.ndarray, thumbnail: np.ndarray, pixel_digest: bytes) -> "Appearance":
        return cls(thumbnail, pixel_digest)


def find_links(appearances: Sequence[Appearance]) -> Links:
    thumbnails = [each.thumbnail for each in appearances]
    pixel_digests = [each.pixel_digest for each in appearances]
    copies: list[Pair] = []
    first_with_content: dict[bytes, int] = {}
    comparable: list[int] = []
    for at, (thumbnail, digest) in enumerate(zip(thumbnails, pixel_digests, strict=True)):
        distinctive = is_distinctive(thumbnail)
        first = first_with_content.setdefault(thumbnail.tobytes() if distinctive else digest, at)
        if first != at:
            copies.append((first, at))
        elif distinctive:
            comparable.append(at)
    # Built in an order set by content, the index is the same however the files are named.
    comparable.sort(key=lambda at: thumbnails[at].tobytes())

    neighbours: list[tuple[float, Pair]] = []
    for at, candidates in _candidates([thumbnails[at] for at in comparable]):
        first = comparable[at]
        own_detail = detail(thumbnails[first])
        for second in (comparable[candidate] for candidate in candidates):
            similarity = float(own_detail @ detail(thumbnails[second]))
            if (
                similarity >= _COPY_SIMILARITY
                and largest_difference(thumbnails[first], thumbnails[second])
                <= _COPY_LARGEST_DIFFERENCE
            ):
                copies.append((first, second))
            elif similarity >= _NEIGHBOUR_SIMILARITY:
                neighbours.append((-similarity, (first, second)))
    return Links(copies, [pair for _, pair in sorted(neighbours)])


def _candidates(thumbnails: list[np.ndarray]) -> Iterator[tuple[int, list[int]]]:
    """For each thumbnail, the nearest of those before it that are worth a closer look."""
    index = hnswlib.Index(space="cosine", dim=_INDEX_DIMENSIONS)
    index.init_index(max(len(thumbnails), 1), M=16, ef_construction=64, random_seed=0)
    index.set_ef(64)
    index.set_num_threads(1)  # Threads would make the graph differ from run to run.
    for at, thumbnail in enumerate(thumbnails):
        vector = project(detail(thumbnail), _INDEX_DIMENSIONS)
        if at:
            found, distances = index.knn_query(vector, k=min(_CANDIDATES, at))
            close = found[distances <= 1 - _NEIGHBOUR_SIMILARITY + _INDEX_MARGIN]
            if close.size:
                yield at, close.tolist()
        index.add_items(vector[None], [at])
