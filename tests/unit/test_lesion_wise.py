import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.metrics.utils import get_edge_surface_distance
from scipy import ndimage

from tumorboard.tasks.lesion_wise import LesionScores, score_lesions

SHAPE, MM = (40, 46, 30), (1, 1, 1)
LARGE, SMALL, FAR = np.s_[2:12, 3:15, 4:12], np.s_[28:33, 30:34, 20:24], np.s_[36:38, 2:4, 1:3]


def mask(*blocks, shape=SHAPE):
    array = np.zeros(shape, bool)
    for block in blocks:
        array[block] = True
    return array


def test_a_missed_lesion_and_a_stray_part_each_count_as_a_whole_lesion():
    truth = mask(LARGE, SMALL)
    assert score_lesions(truth, truth, MM) == LesionScores(1, 0, 2, 0, 0)
    assert score_lesions(mask(LARGE), truth, MM) == LesionScores(1 / 2, 374 / 2, 1, 1, 0)
    assert score_lesions(mask(LARGE, FAR), truth, MM) == LesionScores(1 / 3, 748 / 3, 1, 1, 1)


def test_empty_masks():
    assert score_lesions(mask(), mask(), MM) == LesionScores(1, 0, 0, 0, 0)
    assert score_lesions(mask(), mask(LARGE), MM) == LesionScores(0, 374, 0, 1, 0)
    assert score_lesions(mask(FAR, SMALL), mask(), MM) == LesionScores(0, 374, 0, 0, 2)


def test_a_lesion_of_the_least_volume_is_neither_missed_nor_makes_its_part_stray():
    fifty = mask(np.s_[20:25, 20:25, 20:22])
    assert score_lesions(mask(), fifty, MM) == LesionScores(1, 0, 0, 0, 0)
    assert score_lesions(fifty, fifty, MM) == LesionScores(1, 0, 0, 0, 0)
    assert score_lesions(mask(), fifty, (1, 1, 1.1)).missed == 1
    assert score_lesions(mask(), fifty, MM, least_volume=2).missed == 1


@pytest.mark.parametrize(
    ("gap", "dilations", "lesions"), [(6, 3, 1), (7, 3, 2), (2, 1, 1), (3, 1, 2)]
)
def test_true_parts_that_meet_when_dilated_are_one_lesion(gap, dilations, lesions):
    truth = mask(np.s_[:5, :6, :7], np.s_[5 + gap : 20, :6, :7])
    assert score_lesions(truth, truth, MM, dilations=dilations).found == lesions


def test_distances_follow_the_spacing_and_can_be_skipped():
    truth = mask(LARGE)
    shifted = np.roll(truth, 2, 2)
    assert score_lesions(shifted, truth, (1, 1, 2.5)) == LesionScores(0.75, 5, 1, 0, 0)
    assert score_lesions(shifted, truth, None, distances=False) == LesionScores(0.75, None, 1, 0, 0)


def test_masks_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="different shapes"):
        score_lesions(mask(), mask()[:, :, :1], MM)


def by_the_definition(predicted, truth, spacing, dilations, least_volume):
    """On whole arrays, with SciPy's dilation and MONAI's surface elements."""
    corners, edges = (ndimage.generate_binary_structure(truth.ndim, n) for n in (3, 2))
    parts, count = ndimage.label(predicted, corners)
    zones, lesions = ndimage.label(ndimage.binary_dilation(truth, edges, dilations), corners)
    rows = [(0, 374)] * len(set(range(1, count + 1)) - set(parts[zones > 0]))
    for zone in (zones == number for number in range(1, lesions + 1)):
        lesion, own = zone & truth, predicted & np.isin(parts, parts[zone])
        if lesion.sum() * np.prod(spacing) <= least_volume:
            continue
        distance = 374
        if own.any():
            surfaces, lengths, areas = get_edge_surface_distance(
                own, lesion, spacing=spacing, use_subvoxels=True, symmetric=True
            )
            distance = max(
                np.percentile(a.numpy(), 95, method="inverted_cdf", weights=b[on].double().numpy())
                for on, a, b in zip(surfaces, lengths, areas, strict=True)
            )
        rows.append((2 * (own & lesion).sum() / (own.sum() + lesion.sum()), distance))
    return np.mean(rows or [(1, 0)], 0)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    spacing=st.sampled_from([(1.0, 1.0, 1.0), (0.7, 1.1, 3.0), (0.8, 1.5)]),
    dilations=st.integers(1, 3),
    least_volume=st.sampled_from([0, 2, 50]),
)
def test_random_masks_score_as_the_definition_says(seed, spacing, dilations, least_volume):
    noise = np.random.default_rng(seed).normal(size=(2, *SHAPE[: len(spacing)]))
    field, error = (ndimage.gaussian_filter(one, 2.5) for one in noise)
    predicted, truth = (one > np.percentile(one, 97) for one in (field + 0.6 * error, field))
    scores = score_lesions(
        predicted, truth, spacing, dilations=dilations, least_volume=least_volume
    )
    expected = by_the_definition(predicted, truth, spacing, dilations, least_volume)
    assert (scores.dice, scores.hd95) == pytest.approx(expected, abs=1e-4)
