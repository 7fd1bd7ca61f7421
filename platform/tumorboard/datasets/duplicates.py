"""Finds copies and look-alikes: an index proposes each scan's nearest few, and pixels decide."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from tumorboard.datasets.alignment import aligned_similarity
from tumorboard.datasets.keypoints import DESCRIPTOR_SIZE, Keypoints, find_keypoints
from tumorboard.datasets.signatures import copy_signatures_of, project_orientations
from tumorboard.datasets.thumbnails import detail, is_distinctive, largest_difference, orientations

_COPY_SIMILARITY = 0.97
_COPY_LARGEST_DIFFERENCE = 0.15
# Stricter for a volume, as its signatures are.
_REORIENTED_LARGEST_DIFFERENCE = {2: _COPY_LARGEST_DIFFERENCE, 3: 0.05}
_ALIGNED_SIMILARITY = 0.86
_NEIGHBOUR_SIMILARITY = 0.9
_CANDIDATES = 10
_INDEX_DIMENSIONS = 128
# The index sees a projection, so its similarities are a little off.
_INDEX_MARGIN = 0.06
_KEYPOINT_CANDIDATES = 3
_INDEXED_KEYPOINTS = 12
# A keypoint's vote is 50 for its exact double, and 10 at a similarity of 0.92.
_VOTE_SOFTNESS = 0.02
_LEAST_VOTES = 34

Pair = tuple[int, int]


@dataclass(frozen=True)
class Links:
    copies: list[Pair]
    """The same picture: identical, saved again, flipped, turned, cropped or padded."""
    neighbours: list[Pair]
    """Very alike but not copies, as adjacent slices are; the most alike first."""


@dataclass(frozen=True, eq=False)
class Appearance:
    """What is kept of a scan to find its copies."""

    thumbnail: np.ndarray
    pixel_digest: bytes
    copy_signatures: tuple[bytes, ...] = ()
    """The signatures that it would have if it were flipped or turned."""
    keypoints: Keypoints | None = None
    """Only a picture has them."""

    @classmethod
    def of(cls, array: np.ndarray, thumbnail: np.ndarray, pixel_digest: bytes) -> "Appearance":
        if not is_distinctive(thumbnail):
            return cls(thumbnail, pixel_digest)
        keypoints = find_keypoints(array, thumbnail) if thumbnail.ndim == 2 else None
        return cls(thumbnail, pixel_digest, copy_signatures_of(thumbnail), keypoints)


def find_links(appearances: Sequence[Appearance]) -> Links:
    copies: list[Pair] = []
    first_with_content: dict[bytes, int] = {}
    comparable: list[int] = []
    for at, each in enumerate(appearances):
        distinctive = is_distinctive(each.thumbnail)
        content = each.thumbnail.tobytes() if distinctive else each.pixel_digest
        first = first_with_content.setdefault(content, at)
        if first != at:
            copies.append((first, at))
        elif distinctive:
            comparable.append(at)
    # Built in an order set by content, an index is the same however the files are named.
    comparable.sort(key=lambda at: appearances[at].thumbnail.tobytes())

    thumbnails = {at: appearances[at].thumbnail for at in comparable}
    alike = _compare_thumbnails(thumbnails)
    keypoints = {at: found for at in comparable if (found := appearances[at].keypoints)}
    moved = _compare_keypoints(keypoints, alike)
    return Links(copies + alike.copies + moved, alike.neighbours)


def _compare_thumbnails(thumbnails: dict[int, np.ndarray]) -> Links:
    copies: list[Pair] = []
    neighbours: list[tuple[float, Pair]] = []
    for first, orientation, candidates in _thumbnail_candidates(thumbnails):
        own = orientations(thumbnails[first])[orientation]
        own_detail = detail(own)
        most = _REORIENTED_LARGEST_DIFFERENCE[own.ndim] if orientation else _COPY_LARGEST_DIFFERENCE
        for second in candidates:
            similarity = float(own_detail @ detail(thumbnails[second]))
            if (
                similarity >= _COPY_SIMILARITY
                and largest_difference(own, thumbnails[second]) <= most
            ):
                copies.append((first, second))
            elif similarity >= _NEIGHBOUR_SIMILARITY and orientation == 0:
                neighbours.append((-similarity, (first, second)))
    return Links(copies, [pair for _, pair in sorted(neighbours, key=lambda each: each[0])])


def _thumbnail_candidates(
    thumbnails: dict[int, np.ndarray],
) -> Iterator[tuple[int, int, list[int]]]:
    """For each thumbnail and orientation, those before it that are worth a closer look."""
    index = _new_index(_INDEX_DIMENSIONS, len(thumbnails), links=16, effort=64)
    for at, thumbnail in thumbnails.items():
        vectors = project_orientations(thumbnail, _INDEX_DIMENSIONS)
        for orientation, vector in enumerate(vectors if index.element_count else ()):
            # Only copies count in another orientation, and a short search finds what is so near.
            index.set_ef(_CANDIDATES if orientation else 64)
            found, distances = index.knn_query(vector, k=min(_CANDIDATES, index.element_count))
            close = found[distances <= 1 - _NEIGHBOUR_SIMILARITY + _INDEX_MARGIN]
            if close.size:
                yield at, orientation, close.tolist()
        index.add_items(vectors[:1], [at])


def _compare_keypoints(keypoints: dict[int, Keypoints], known: Links) -> list[Pair]:
    """The copies that `known` does not already join."""
    joined = DisjointSet([*keypoints, *(at for pair in known.copies for at in pair)])
    for pair in known.copies:
        joined.merge(*pair)
    look_alikes = set(known.neighbours)
    copies = []
    for first, second in _keypoint_candidates(keypoints):
        if joined.connected(first, second):
            continue
        # Two that are alike as they lie are more often adjacent slices than copies.
        least = _COPY_SIMILARITY if (first, second) in look_alikes else _ALIGNED_SIMILARITY
        if aligned_similarity(keypoints[first], keypoints[second]) >= least:
            joined.merge(first, second)
            copies.append((first, second))
    return copies


def _keypoint_candidates(keypoints: dict[int, Keypoints]) -> Iterator[Pair]:
    """Each picture with the few before it that hold the nearest matches of its keypoints."""
    index = _new_index(DESCRIPTOR_SIZE, _INDEXED_KEYPOINTS * len(keypoints), links=8, effort=24)
    index.set_ef(12)
    owners: list[int] = []
    for at, each in keypoints.items():
        if owners:
            found, distances = index.knn_query(each.descriptors, k=min(2, len(owners)))
            votes: dict[int, float] = defaultdict(float)
            for match, distance in zip(found.flat, distances.ravel().tolist(), strict=True):
                votes[owners[match]] += 1 / (distance + _VOTE_SOFTNESS)
            best = sorted(votes, key=lambda other: -votes[other])[:_KEYPOINT_CANDIDATES]
            yield from ((at, other) for other in best if votes[other] >= _LEAST_VOTES)
        strongest = each.descriptors[:_INDEXED_KEYPOINTS]
        index.add_items(strongest)
        owners += [at] * len(strongest)


def _new_index(dimensions: int, size: int, links: int, effort: int) -> Any:
    import hnswlib  # only here, so that benchmarks/gpu.py runs without it

    index = hnswlib.Index(space="cosine", dim=dimensions)
    index.init_index(max(size, 1), M=links, ef_construction=effort, random_seed=0)
    index.set_num_threads(1)  # Threads would make the graph differ from run to run.
    return index
