"""Lays one picture over another by their keypoints, and measures how well the two agree."""

import cv2
import numpy as np

from tumorboard.datasets.keypoints import Keypoints
from tumorboard.datasets.thumbnails import largest_difference

_MATCH_SIMILARITY = 0.7
_LEAST_MATCHES = 3
_LEAST_FITTING_POINTS = 11
_LEAST_ALIGNED_CORRELATION = 0.6
_AGREEING_CORRELATION = 0.9
_LEAST_AGREEING_SHARE = 0.3
_LARGEST_DIFFERENCE = 0.25
# Four points round a keypoint in its own axes, so that its size and direction count in a fit.
_ROUND_KEYPOINT = np.array([[1, -1, 0, 0], [0, 0, 1, -1], [1, 1, 1, 1]])
_REFINEMENT_ENDS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.002)


def aligned_similarity(first: Keypoints, second: Keypoints) -> float:
    """The mean local correlation of fine detail once aligned, or 0 if the two plainly differ."""
    affine = _fit(first, second)
    if affine is None:
        return 0
    whole, part = second.picture, first.picture
    if abs(np.linalg.det(affine[:, :2])) > 1:
        whole, part, affine = part, whole, np.asarray(cv2.invertAffineTransform(affine))
    affine = _refine(part, whole, affine)
    return 0 if affine is None else _agreement(part, whole, affine)


def _fit(first: Keypoints, second: Keypoints) -> np.ndarray | None:
    """The affine map from the first picture to the second that most keypoints support."""
    similarity = first.descriptors.astype(np.float32) @ second.descriptors.astype(np.float32).T
    matched = similarity.max(axis=1) > _MATCH_SIMILARITY
    if matched.sum() < _LEAST_MATCHES:
        return None
    source, target = first.frames[matched], second.frames[similarity.argmax(axis=1)[matched]]
    before, after = ((frames @ _ROUND_KEYPOINT).mT.reshape(-1, 2) for frames in (source, target))
    # OpenCV's RANSAC starts from a fixed seed at each call.
    affine, fitting = cv2.estimateAffine2D(before, after, maxIters=100, refineIters=3)
    return affine if fitting.sum() >= _LEAST_FITTING_POINTS else None


def _refine(part: np.ndarray, whole: np.ndarray, affine: np.ndarray) -> np.ndarray | None:
    """Improves the map on the pixels, at half size. None if they do not come to fit."""
    start = np.ascontiguousarray(affine * (1, 1, 0.5), np.float32)
    template, moving = _levelled(part), _levelled(whole)
    everywhere = np.ones(moving.shape, np.uint8)
    try:
        correlation, refined = cv2.findTransformECC(
            template, moving, start, cv2.MOTION_AFFINE, _REFINEMENT_ENDS, everywhere, 1
        )
    except cv2.error:  # How OpenCV says that the search diverged.
        return None
    return refined * np.array([1, 1, 2]) if correlation >= _LEAST_ALIGNED_CORRELATION else None


def _levelled(picture: np.ndarray) -> np.ndarray:
    """Half-size detail of even contrast, in which the skull counts no more than the brain."""
    fine = _fine_detail(cv2.pyrDown(picture.astype(np.float32)), 2)
    return fine / np.sqrt(cv2.blur(fine * fine, (7, 7)) + 4)


def _fine_detail(picture: np.ndarray, scale: float) -> np.ndarray:
    return picture - cv2.GaussianBlur(picture, (0, 0), scale)


def _agreement(part: np.ndarray, whole: np.ndarray, affine: np.ndarray) -> float:
    """Fine detail must agree over a large area, with nothing different inside that area.

    What lies outside it may differ: a crop has lost it, or a turn has filled it in.
    """
    size, flags = part.shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(
        whole.astype(np.float32), affine, size, None, flags, cv2.BORDER_REPLICATE
    )
    overlap = cv2.warpAffine(np.ones_like(whole), affine, size, None, flags) > 0
    # Interpolation has blurred the second a little already.
    first = cv2.GaussianBlur(part.astype(np.float32), (0, 0), 0.8)
    second = cv2.GaussianBlur(moved, (0, 0), 0.7)
    a, b = _fine_detail(first, 1.5), _fine_detail(second, 1.5)
    aa, bb, ab = (cv2.blur(product, (9, 9)) for product in (a * a, b * b, a * b))
    correlation = ab / np.sqrt(np.maximum(aa * bb, 1e-6))
    textured = overlap & (np.minimum(aa, bb) > 0.5)
    agreeing = textured & (correlation > _AGREEING_CORRELATION)
    if agreeing.mean() < _LEAST_AGREEING_SHARE:
        return 0
    hull = cv2.convexHull(cv2.findNonZero(agreeing.view(np.uint8)))
    area = cv2.fillConvexPoly(np.zeros_like(part), hull, 1)
    inside = cv2.erode(area, np.ones((5, 5)), borderValue=0) > 0
    if largest_difference(first[inside], second[inside]) > _LARGEST_DIFFERENCE:
        return 0
    return float(correlation[inside & textured].mean())
