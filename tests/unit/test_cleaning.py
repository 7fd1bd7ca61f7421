import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tumorboard.datasets.mask_scheme import BINARY, BRATS_2021
from tumorboard.ensemble.decoding import choose_decoding
from tumorboard.scans.scan import Grid
from tumorboard.tasks import Findings, Segmentation
from unit.test_speeding_up import EVEN, predictions_of

SPACING = (2.0, 2.0, 2.5)
BRATS, LESION = (Segmentation(scheme=one).decodings(SPACING)[0] for one in (BRATS_2021, BINARY))


def blocks(channels, *corners_and_sides):
    values = np.zeros((channels, 40, 36, 30), np.float32)
    for corner, side in corners_and_sides:
        values[:, corner : corner + side, 2 : 2 + side, 3 : 3 + side] = 0.9
    return values


def test_a_speck_goes_from_every_region_and_still_shows_as_uncertain():
    cleaned = BRATS.cleaned(blocks(3, (0, 12), (30, 4)))
    assert np.array_equal(cleaned > 0.5, blocks(3, (0, 12)) > 0.5)
    assert cleaned[:, 31, 3, 4] == pytest.approx(0.95 * BRATS.threshold)


def test_a_faint_edge_stays_with_a_sure_tumour_and_a_faint_part_goes_however_large():
    found = np.maximum(blocks(3, (2, 9)), blocks(3, (0, 14), (20, 16)) / 2)
    assert np.array_equal(BRATS.regions_found(BRATS.cleaned(found)), blocks(3, (0, 14)) > 0)


def test_a_second_lesion_of_over_a_millilitre_stays_and_so_does_a_lone_small_one():
    for found in (blocks(1, (0, 20), (30, 5)), blocks(1, (30, 2))):
        assert np.array_equal(LESION.cleaned(found), found)


def test_a_trace_of_the_innermost_region_joins_the_one_round_it_and_is_reviewed():
    found = blocks(3, (0, 12))
    found[2] = blocks(1, (2, 3))[0]
    grid = Grid(found.shape[1:], SPACING)
    answer = Findings(**BRATS.findings(BRATS.cleaned(found), grid))
    assert np.bincount(answer.mask.ravel()).tolist()[1:] == [12**3]
    assert [why.split(" was")[0] for why in BRATS.contradictions(answer)] == [
        "A trace of enhancing"
    ]
    found[2] = 0
    assert BRATS.contradictions(Findings(**BRATS.findings(found, grid))) == []


@given(seed=st.integers(0, 10**6))
def test_cleaning_adds_nothing_and_leaves_no_small_part_of_the_innermost_region(seed):
    found = np.random.default_rng(seed).random((3, 12, 11, 10), np.float32) ** 8
    cleaned = BRATS.cleaned(found)
    sizes = np.bincount(ndimage.label(cleaned[2] > BRATS.threshold, np.ones((3, 3, 3)))[0].ravel())[
        1:
    ]
    assert (cleaned <= found).all() and (sizes >= 10).all() and not 0 < sizes.sum() < 50


@pytest.mark.parametrize("specks_are_real", [False, True])
def test_validation_decides_whether_small_parts_are_lesions(tmp_path, specks_are_real):
    found = blocks(1, (0, 14), (22, 2), (34, 2))
    truth = (found if specks_are_real else blocks(1, (0, 14))) > 0.5
    predictions = predictions_of(tmp_path, [([found] * 2, truth)] * 8)
    task, _ = choose_decoding(LESION.decodings(SPACING), predictions, [EVEN] * 8, SPACING)
    assert np.array_equal(task.cleaned(found) > task.threshold, truth)


def test_a_stray_part_halves_the_lesion_wise_dice_and_barely_moves_the_plain_one():
    found, truth = blocks(1, (0, 14), (34, 2)), blocks(1, (0, 14)) > 0.5
    counts = LESION.count(found, truth, Grid(truth.shape[1:], SPACING))
    scores = LESION.scores(counts[None], np.zeros(1))
    assert (scores["lesion_wise_dice"], scores["lesion_wise_hd95"]) == (0.5, 374 / 2)
    assert scores["dice_per_patient"] > 0.99
