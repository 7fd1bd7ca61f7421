import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

from tumorboard.scans import Grid, Lesions, measure_lesions


def test_sizes_use_the_spacing():
    mask = np.zeros((6, 8, 10), bool)
    mask[:2, :3, :4] = mask[5, 7, 9] = True
    lesions = measure_lesions(mask, Grid(mask.shape, (1, 2, 3)))
    assert (lesions.count, lesions.voxels, lesions.area_mm2) == (2, 25, None)
    assert lesions.volume_ml == pytest.approx(0.15)
    assert lesions.longest_diameter_mm == pytest.approx(np.linalg.norm([1, 4, 9]))
    flat = measure_lesions(mask[..., 0], Grid((6, 8), (1, 2)))
    assert (flat.area_mm2, flat.volume_ml) == (12, None)


def test_an_empty_mask():
    lesions = measure_lesions(np.zeros((3, 4), bool), Grid((3, 4)))
    assert lesions == Lesions(count=0, voxels=0, longest_diameter_px=0)


def test_a_large_flat_lesion_in_a_volume():
    disc = np.hypot(*np.ogrid[-100:101, -100:101]) <= 100
    assert measure_lesions(disc[None], Grid((1, 201, 201))).longest_diameter_px == 200


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.integers(1, 12), min_size=2, max_size=3), st.floats(0, 1), st.integers(0, 99))
def test_the_diameter_matches_a_search_of_all_pairs(shape, density, seed):
    mask = np.random.default_rng(seed).random(shape) < density
    spacing = (0.5, 2.0, 3.0)[: mask.ndim]
    components, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    lesions = [np.argwhere(components == index + 1) * spacing for index in range(count)]
    expected = max((pdist(points).max(initial=0) for points in lesions), default=0)
    measured = measure_lesions(mask, Grid(mask.shape, spacing))
    assert measured.longest_diameter_mm == pytest.approx(expected)
