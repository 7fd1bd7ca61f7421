from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tumorboard.scans import Grid
from tumorboard.scans.each_lesion import MOST_LISTED, list_lesions, number_lesions
from tumorboard.scans.geometry import placed_grid
from tumorboard.scans.midline import find_midline

SEEDED = settings(derandomize=True, max_examples=15, deadline=None, database=None)


def world(shape, spacing, order=(0, 1, 2), origin=(0, 0, 0)):
    """A grid whose axes run along RAS's in the given order, and the place of each voxel."""
    affine = np.eye(4)
    affine[:3, :3] = np.diag(spacing)[:, order]
    shape = [shape[axis] for axis in order]
    affine[:3, 3] = origin - affine[:3, :3] @ shape / 2
    places = np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    return placed_grid(shape, affine), places


def ellipsoid(places, centre, radii, degrees=0):
    turned = (places - centre) @ Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return np.linalg.norm(turned / radii, axis=-1) <= 1


@SEEDED
@given(st.permutations([0, 1, 2]), st.integers(0, 180), st.sampled_from([-1, 1]))
def test_the_diameters_are_axial_however_the_file_is_ordered(order, degrees, flip):
    grid, places = world((70, 90, 30), (flip * 0.8, 0.6, 3), order)
    (lesion,) = list_lesions(ellipsoid(places, (3, -2, 0), (18, 9, 35), degrees), grid)
    assert (lesion.long_axis_mm, lesion.short_axis_mm) == pytest.approx((36, 18), abs=1)
    assert lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 18 * 9 * 35 / 1000, 0.02)
    assert lesion.centre_ras_mm == pytest.approx((3, -2, 0), abs=0.5)
    long, short = (
        grid.affine[:3, :3] @ np.subtract(*ends)
        for ends in (lesion.long_axis_ends, lesion.short_axis_ends)
    )
    assert (long @ short, long[2], short[2]) == pytest.approx((0, 0, 0), abs=1e-6)


def test_a_crescent_is_measured_on_itself_and_its_centre_lies_in_it():
    grid, places = world((60, 64, 3), (1, 1, 4))
    crescent = ellipsoid(places, 0, (20, 20, 999)) & ~ellipsoid(places, 0, (15, 15, 999))
    crescent &= places[..., 1] >= 8
    (lesion,) = list_lesions(crescent, grid)
    assert crescent[lesion.centre_voxel]
    assert lesion.short_axis_mm == pytest.approx(np.sqrt(20**2 - 15**2 + 8**2) - 8, abs=1.5)


def test_lesions_are_numbered_from_the_largest_and_only_the_largest_are_listed():
    mask = np.zeros((40, 30), bool)
    mask[:30:2, ::2] = mask[33:36, 4:14] = mask[38:, 20:23] = True
    lesions = list_lesions(mask, Grid(mask.shape, (1, 2)))
    assert [one.area_mm2 for one in lesions] == [60, 12] + [2] * (MOST_LISTED - 2)
    assert all(number_lesions(mask)[one.centre_voxel] == one.number for one in lesions)
    assert (lesions[-1].long_axis_mm, lesions[-1].short_axis_mm) == pytest.approx((2, 1), abs=0.3)


def test_what_the_header_cannot_tell_is_left_out():
    mask = np.ones((3, 4, 5), bool)
    (lesion,) = list_lesions(mask, Grid(mask.shape, (1, 1, 2)))
    assert lesion.volume_ml == pytest.approx(0.12)
    assert lesion.side is lesion.long_axis_mm is lesion.centre_ras_mm is None
    assert list_lesions(~mask, Grid(mask.shape)) == ()


@pytest.mark.parametrize("flip", [-1, 1])
def test_sides_are_those_of_a_head_that_is_turned_and_off_centre(flip):
    grid, places = world((80, 76, 30), (flip * 3, 3, 5), (1, 2, 0), origin=(90, -40, 10))
    turn = Rotation.from_euler("z", 15, degrees=True).as_matrix()
    in_head = (places - (115, -40, 10)) @ turn
    centres = {"right": (12, 60, 0), "left": (-12, -60, 0), "both": (0, 0, 20)}
    mask = sum(ellipsoid(in_head, at, 11 - n) for n, at in enumerate(centres.values())) > 0
    midline = find_midline(ellipsoid(in_head, 0, (68, 90, 60)) * 100 + mask * 400, grid)
    assert [one.side for one in list_lesions(mask, replace(grid, midline=midline))] == list(centres)


def test_a_crop_or_a_blank_volume_has_no_midline():
    grid, places = world((30, 50, 40), (1, 1, 1))
    assert find_midline(ellipsoid(places, 0, (12, 20, 15)), grid) is None
    assert find_midline(np.zeros(grid.shape), grid) is None
