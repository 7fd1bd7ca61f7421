from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

import tumorboard
from released.study_phantoms import draw_study, write_study
from tumorboard.scans import SEQUENCES, Grid, Scan
from tumorboard.scans.sequence_check import sequence_faults

SPACING = (4.0, 4.0, 5.0)
PAIRS = list(combinations(SEQUENCES, 2))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def faults(images, spacing=SPACING):
    array = np.array(list(images.values()))
    return sequence_faults(Scan("case", array, Grid(array.shape[1:], spacing), tuple(images)))


def swapped(images, one, other):
    return images | {one: images[other], other: images[one]}


def assert_called_swapped(found, one, other):
    (fault,) = found
    assert set(fault.partition(" look swapped")[0].split(" and ")) == {one, other}


def folded_head(seed=0):
    """A synthetic head at 2 mm with sulci, a skull, a fatty neck, and a tumour that does not
    enhance: only its vessels do."""
    random = np.random.default_rng(seed)
    shape = (84, 100, 96)
    x, y, z = np.meshgrid(*(2.0 * np.arange(n) - n for n in shape), indexing="ij")
    radius = np.sqrt((x / 66) ** 2 + (y / 82) ** 2 + ((z - 18) / 60) ** 2)
    folds, fat, threads = (ndimage.gaussian_filter(random.normal(size=shape), s) for s in (4, 2, 1))
    folds = np.abs(folds) / folds.std() + 2 * (0.75 - radius).clip(0)
    neck = (radius > 1.2) & (z < 0) & (np.hypot(x, y + 10) < 52)
    layers = {  # T1, T1c, T2, FLAIR
        (1100, 1100, 800, 700): (neck & (fat > 0.01)) | ((radius > 1.1) & (radius <= 1.2)),
        (250, 270, 120, 150): neck & (fat > -0.01),
        (0, 0, 0, 0): radius > 1,
        (400, 1300, 300, 300): threads > 2.5 * threads.std(),
        (400, 400, 900, 850): np.sqrt((x - 30) ** 2 + (y - 25) ** 2 + (z - 25) ** 2) < 17,
        (150, 150, 1200, 100): (folds < 0.12) | (np.hypot(x, z - 18) + np.abs(y) / 4 < 12),
        (450, 460, 520, 520): folds < 0.55,
        (600, 600, 380, 400): radius <= 1,
    }
    tissue = np.select(list(layers.values()), range(len(layers)))
    return {
        name: np.abs(ndimage.gaussian_filter(signal[tissue], 0.6) + random.normal(0, 15, shape))
        for name, signal in zip(SEQUENCES, np.array(list(layers), float).T, strict=True)
    }


@pytest.fixture(scope="module")
def head():
    return folded_head()


@pytest.mark.parametrize("seed", range(12))
def test_released_phantoms_pass_until_t1_and_t1c_are_swapped(seed):
    images, _ = draw_study(seed)
    assert faults(images) == ()
    assert faults(swapped(images, "t1", "t1ce")) == (
        "t1 and t1ce look swapped: vessels or tumour enhance more on t1 than on t1ce.",
    )


def test_no_subset_of_a_rightly_named_head_has_a_fault(head):
    for count in range(1, 5):
        for names in combinations(SEQUENCES, count):
            assert faults({name: head[name] for name in names}, (2, 2, 2)) == ()


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_a_swap_is_one_fault_that_names_both(head, one, other):
    assert_called_swapped(faults(swapped(head, one, other), (2, 2, 2)), one, other)
    assert_called_swapped(faults({one: head[other], other: head[one]}, (2, 2, 2)), one, other)


def test_fat_that_is_suppressed_on_t1c_is_no_enhancement_on_t1(head):
    fat = ndimage.binary_dilation(head["t1"] > 800)
    images = head | {"t1ce": np.where(fat, 0.25, 1) * head["t1ce"]}
    assert faults(images, (2, 2, 2)) == ()
    assert_called_swapped(faults(swapped(images, "t1", "t1ce"), (2, 2, 2)), "t1", "t1ce")


def test_every_wrong_order_is_found():
    images, _ = draw_study(3)
    passed = [
        names
        for names in permutations(images)
        if not faults(dict(zip(names, images.values(), strict=True)))
    ]
    assert passed == [tuple(images)]


@pytest.mark.parametrize(
    ("name", "truth", "words"),
    [
        ("t1", "t2", "t1 looks like a T2"),
        ("flair", "t2", "flair looks like a T2"),
        ("t2", "flair", "t2 does not look like a T2"),
        ("t2", "t1", "t2 does not look like a T2"),
        ("flair", "t1", "flair looks like a T1"),
        ("t1", "flair", "t1 looks like a FLAIR"),
    ],
)
def test_a_lone_image_of_another_sequence_is_found(head, name, truth, words):
    (fault,) = faults({name: head[truth]}, (2, 2, 2))
    assert fault.startswith(words)


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_an_image_given_twice_is_found_through_rescaling_and_noise(head, one, other):
    noise = np.random.default_rng(0).normal(0, 40, head[one].shape)
    for copy in (head[one], 0.01 * head[one] - 3, 2 * (head[one] + noise), head[one] ** 0.8):
        found = faults(head | {other: copy}, (2, 2, 2))
        assert found == (f"{one} and {other} are the same image.",)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    order=st.permutations(range(3)),
    flips=st.sets(st.integers(0, 2)),
    gains=st.tuples(*[st.floats(1e-3, 1e3)] * 4),
    offset=st.floats(-2000, 2000),
    merged=st.sampled_from([1, 2, 3]),
    pair=st.sampled_from(PAIRS),
    spacing_known=st.booleans(),
)
def test_orientation_scale_and_slice_thickness_change_nothing(
    head, order, flips, gains, offset, merged, pair, spacing_known
):
    images = {}
    for (name, image), gain in zip(head.items(), gains, strict=True):
        thick = image.reshape(*image.shape[:2], -1, merged).mean(-1)
        images[name] = np.flip(gain * (thick + offset), tuple(flips)).transpose(order)
    spacing = tuple(np.array([2, 2, 2 * merged])[order]) if spacing_known else None
    assert faults(images, spacing) == ()
    assert_called_swapped(faults(swapped(images, *pair), spacing), *pair)


@pytest.mark.parametrize("pair", PAIRS)
def test_a_z_score_that_leaves_the_background_at_zero_changes_nothing(pair):
    images = {
        name: np.where(image > 0, (image - image[image > 0].mean()) / image[image > 0].std(), 0)
        for name, image in draw_study(1)[0].items()
    }
    assert faults(images) == ()
    assert_called_swapped(faults(swapped(images, *pair)), *pair)


@pytest.mark.parametrize(
    ("part", "spacing"),
    [
        (np.s_[:, :, 58], (2, 2)),
        (np.s_[:, :, 56:60], (2, 2, 2)),
        (np.s_[25:60, 30:72, 42:72], (3, 3, 3)),
        (np.s_[:, :, :12], (2, 2, 10)),
        (np.s_[:], (0.2, 0.2, 0.2)),
        (np.s_[:], (5, 5, 5)),
    ],
    ids=["slice", "slab", "crop", "neck", "tiny", "huge"],
)
def test_what_is_no_whole_head_is_checked_for_copies_only(head, part, spacing):
    images = {name: image[part] for name, image in head.items()}
    assert faults(swapped(images, "t1", "t2"), spacing) == ()
    found = faults(images | {"t1ce": 2 * images["t1"] + 7}, spacing)
    assert found == ("t1 and t1ce are the same image.",)


def test_one_image_under_every_name_is_a_fault_only_in_a_head(head):
    assert faults(dict.fromkeys(SEQUENCES, head["t1"][30:50, 30:60, 45:70]), (2, 2, 2)) == ()
    assert len(faults(dict.fromkeys(SEQUENCES, head["t1"]), (2, 2, 2))) == len(PAIRS)


@pytest.mark.parametrize("blur", [0, 1, 2])
def test_a_ball_of_random_texture_has_no_fault(blur):
    ball = draw_study(0)[0]["t1"] > 0
    noise = np.random.default_rng(blur).normal(size=(4, *ball.shape))
    textures = ndimage.gaussian_filter(noise, blur, axes=(1, 2, 3))
    images = ball * (500 + 60 * textures / textures.std())
    assert faults(dict(zip(SEQUENCES, images, strict=True))) == ()


def test_channels_that_name_no_sequence_are_not_checked(head):
    assert faults({"0": head["t1"], "1": head["t1"], "t2": head["t2"]}, (2, 2, 2)) == ()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(np.int16, array_shapes(min_dims=2, max_dims=3, max_side=12)))
def test_an_odd_array_beside_a_blank_one_has_no_fault(image):
    assert faults({"t1": image, "t1ce": np.zeros_like(image)}, None) == ()


def test_a_released_bundle_sends_swapped_sequences_to_review(tmp_path):
    model = tumorboard.load(Path(__file__).parents[1] / "released/format_1/volumes/store")
    study = write_study(tmp_path, 100, with_mask=False)
    assert not model.predict(study).needs_review

    t1, t1ce = (study / f"{study.name}_{name}.nii.gz" for name in ("t1", "t1ce"))
    plain = t1.read_bytes()
    t1ce.replace(t1)
    t1ce.write_bytes(plain)
    answer = model.predict(study)
    assert answer.needs_review
    assert any("t1 and t1ce look swapped" in reason for reason in answer.review_reasons)
