from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets.dataset_files import (
    PICTURE,
    VOLUME,
    add_masks,
    add_scans,
    anatomy,
    audit,
    blocks,
    save,
)
from released.study_phantoms import draw_study
from tumorboard.datasets.duplicates import Appearance, find_links
from tumorboard.datasets.phantoms import KINDS, draw_phantom
from tumorboard.datasets.signatures import copy_signatures_of, seen_groups, signature_of
from tumorboard.datasets.thumbnails import make_thumbnail, orientations

RESAVED = {
    "same.bmp": lambda picture: picture,
    "lossy.jpg": lambda picture: picture,
    "larger.png": lambda picture: cv2.resize(picture, (224, 224)),
    "dimmer.png": lambda picture: picture // 2 + 20,
    "deeper.png": lambda picture: picture.astype(np.uint16) * 200,
}


def signatures(found):
    return np.array([np.frombuffer(c.signature, np.uint8) for c in found.cases])


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_training_picture_is_never_unseen(tmp_path, name):
    add_scans(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/clean.png")
    save(tmp_path / "test/a" / name, RESAVED[name](anatomy("train/a/1.png")))
    found = audit(tmp_path)
    assert found.leaks == [f"test/a/{name}"]
    assert [each.exact for each in found.duplicates] == [name == "same.bmp"]

    later = audit(tmp_path / "test")
    seen = seen_groups(later, signatures(audit(tmp_path / "train")))
    assert [c.case.name for c in later.cases if c.group in seen] == [name]


def test_a_patient_on_both_sides_is_a_leak(tmp_path):
    add_scans(tmp_path, "train/a/P01/1.png", "test/a/P01/2.png", "test/a/P02/1.png")
    assert audit(tmp_path).leaks == ["test/a/P01/2.png"]


def test_copies_with_different_labels_conflict(tmp_path):
    for name in ("a/1.png", "b/1.png"):
        save(tmp_path / name, anatomy(0))
    found = audit(tmp_path)
    assert (found.distinct_files, [each.labels for each in found.conflicts]) == (1, [("a", "b")])


@pytest.mark.parametrize(("values", "conflicts"), [((255,), 0), ((0, 1), 1)])
def test_copies_with_different_masks_conflict(tmp_path, values, conflicts):
    for name in ("1.png", "2.png"):
        save(tmp_path / name, anatomy(0))
    add_masks(tmp_path, "1_mask.png")
    add_masks(tmp_path, "2_mask.png", values=values)
    assert len(audit(tmp_path).conflicts) == conflicts


def test_nearly_empty_slices_do_not_join_patients(tmp_path):
    for patient in range(4):
        speck = blocks()
        speck[30:34, 40:44] = 200 + anatomy(patient)[:4, :4] // 20
        save(tmp_path / f"class{patient % 2}/P0{patient}/top.png", speck)
    found = audit(tmp_path)
    assert found.groups == 4
    assert seen_groups(found, signatures(found)[:1]) == {0}


def test_the_same_head_with_another_lesion_is_not_a_copy(tmp_path):
    for at in range(3):
        picture = anatomy(0)
        picture[10 + 15 * at : 13 + 15 * at, 20:24] = 255
        save(tmp_path / f"a/{at}.png", picture)
    assert audit(tmp_path).duplicates == []


def test_adjacent_slices_are_grouped_when_there_are_no_ids(tmp_path):
    add_scans(tmp_path, *(f"train/a/{n}.png" for n in range(110)))
    for name, seed in (("train/a/next.png", "train/a/0.png"), ("test/a/next.png", "train/a/1.png")):
        save(tmp_path / name, (0.76 * anatomy(seed) + 0.24 * anatomy(name)).astype(np.uint8))
    found = audit(tmp_path)
    group = {c.case.name: c.group for c in found.cases}
    assert group["train/a/next.png"] == group["train/a/0.png"]
    assert (found.groups, found.duplicates, found.leaks) == (111, [], [])


def test_many_copies_of_one_volume_are_one_group(tmp_path):
    for number in range(25):
        noise = np.random.default_rng(number).normal(0, 1, VOLUME)
        save(tmp_path / f"a/{number}.nii", (anatomy(0, VOLUME) + noise).astype(np.float32))
    add_scans(tmp_path, "a/other.nii")
    assert audit(tmp_path).groups == 2


@pytest.mark.parametrize(
    ("shape", "start"),
    [
        ((33, 47), "72212ffa531978870ae042343594beda"),
        ((6, 8, 10), "42f32581dccd84d2fac30fbf7f0c0bf3"),
    ],
)
def test_signatures_are_a_stable_format(shape, start):
    pattern = (np.arange(np.prod(shape)).reshape(1, *shape) ** 2 % 251).astype(np.uint8)
    signature = signature_of(make_thumbnail(pattern), b"")
    differing = int.from_bytes(signature[:16]) ^ int(start, 16)
    assert len(signature) == 64
    assert differing.bit_count() <= 2  # Rounding may differ between processors.


def turned(picture, degrees, zoom=(1, 1), fill=cv2.BORDER_CONSTANT):
    size = np.array(picture.shape[::-1])
    affine = cv2.getRotationMatrix2D((0, 0), degrees, 1) * (*zoom, 0)
    affine[:, 2] = (size - affine[:, :2] @ size) / 2
    return cv2.warpAffine(picture, affine, size, borderMode=fill)


def head(seed):
    """A synthetic slice: a skull that all share, round tissue that differs."""
    picture = cv2.resize(anatomy(seed), (188, 132), interpolation=cv2.INTER_CUBIC)
    outline = ((94, 66), (165, 112), 10)
    picture *= cv2.ellipse(np.zeros_like(picture), outline, 1, cv2.FILLED)
    return cv2.ellipse(picture, outline, 255, 5)


MOVED = {
    "flipped": np.fliplr,
    "quarter turn": np.rot90,
    "slight turn": lambda picture: turned(picture, 4),
    "large turn": lambda picture: turned(picture, 143),
    "cropped": lambda picture: picture[22:-8, 10:-40],
    "padded": lambda picture: np.pad(picture, ((5, 60), (40, 11))),
    "white frame": lambda picture: np.pad(picture // 2, 25, constant_values=255),
    "augmented": lambda picture: turned(picture, -21, (-1.1, 0.95), cv2.BORDER_REPLICATE),
    "combined": lambda picture: cv2.resize(turned(picture[::-1], 33)[5:, 25:-15], (224, 224)),
}


def links_among(arrays):
    return find_links(
        [Appearance.of(a[None], make_thumbnail(a[None]), a.tobytes()) for a in arrays]
    )


@pytest.mark.parametrize("change", MOVED)
def test_a_moved_copy_is_one_group_and_a_leak(tmp_path, change):
    for seed in range(6):
        save(tmp_path / f"train/{'ab'[seed % 2]}/{seed}.png", head(seed))
    save(tmp_path / "test/a/clean.jpg", MOVED[change](head("another")))
    save(tmp_path / "test/a/copy.jpg", MOVED[change](head(2)))
    found = audit(tmp_path)
    assert [set(each.cases) for each in found.duplicates] == [{"train/a/2.png", "test/a/copy.jpg"}]
    assert (found.groups, found.leaks, found.conflicts) == (7, ["test/a/copy.jpg"], [])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(0, 360), st.booleans(), st.integers(0, 20), st.integers(0, 40))
def test_a_copy_is_found_at_any_angle(degrees, flip, crop, pad):
    copy = turned(np.pad(head(0), 30), degrees, (-1 if flip else 1, 1))
    copy = np.pad(copy[30 + crop :, 30:], ((0, pad), (pad, 0)))
    assert [set(pair) for pair in links_among([head(0), head(1), copy]).copies] == [{0, 2}]


def test_copies_of_a_missing_original_are_one_group(tmp_path):
    for change, move in MOVED.items():
        save(tmp_path / f"a/{change}.jpg", move(head(0)))
    assert audit(tmp_path).groups == 1


def test_a_turned_head_with_another_lesion_is_not_a_copy():
    with_lesion = cv2.circle(head(0) // 2, (70, 60), 6, 255, cv2.FILLED)
    assert links_among([head(0) // 2, turned(with_lesion, 20)]).copies == []


def test_a_flipped_copy_with_its_flipped_mask_is_no_conflict(tmp_path):
    for name, move in (("1", np.asarray), ("2", np.flipud)):
        save(tmp_path / f"{name}.png", move(anatomy(0)))
        save(tmp_path / f"{name}_mask.png", move(blocks(1)))
    assert [(each.exact, each.conflict) for each in audit(tmp_path).duplicates] == [(False, False)]


@pytest.mark.parametrize("shape", [(2, 900), (900, 3), (5, 4), (40, 330)])
def test_a_strip_or_a_tiny_picture_is_not_joined_to_another(shape):
    picture = anatomy(0, shape)
    links = links_among([picture, picture // 2, anatomy(1, shape)])
    assert {at for pair in links.copies for at in pair} == {0, 1}


@pytest.mark.parametrize(("suffix", "shape"), [("png", PICTURE), ("nii", VOLUME)])
@pytest.mark.parametrize("move", [np.flipud, np.rot90, np.transpose])
def test_audits_and_bundles_know_a_flip_or_quarter_turn(tmp_path, suffix, shape, move):
    add_scans(tmp_path, *(f"{name}.{suffix}" for name in ("train/a/1", "train/b/1", "test/a/new")))
    save(tmp_path / f"test/a/copy.{suffix}", move(anatomy(f"train/a/1.{suffix}", shape)))
    assert audit(tmp_path).leaks == [f"test/a/copy.{suffix}"]

    later = audit(tmp_path / "test")
    seen = seen_groups(later, signatures(audit(tmp_path / "train")))
    assert [c.case.name for c in later.cases if c.group in seen] == [f"copy.{suffix}"]


@pytest.mark.parametrize("shape", [PICTURE, VOLUME])
def test_copy_signatures_are_the_signatures_of_the_copies(shape):
    thumbnail = make_thumbnail(anatomy(0, shape)[None])
    others = orientations(thumbnail)[1:]
    assert len({each.tobytes() for each in others}) == {2: 7, 3: 47}[len(shape)]
    for other, signature in zip(others, copy_signatures_of(thumbnail), strict=True):
        differing = int.from_bytes(signature) ^ int.from_bytes(signature_of(other, b""))
        assert differing.bit_count() <= 1


def test_phantoms_are_not_copies_of_each_other():
    random = np.random.default_rng(0)
    assert links_among([draw_phantom(kind, random)[0] for kind in KINDS * 100]).copies == []


def test_simple_volumes_are_not_flipped_copies_of_each_other(tmp_path):
    for seed in range(60):
        volume = sum(draw_study(seed)[0].values()).astype(np.float32)
        save(tmp_path / f"{'train' if seed % 2 else 'test'}/a/{seed}.nii", volume)
    assert audit(tmp_path).duplicates == []
    old, new = signatures(audit(tmp_path / "train")), audit(tmp_path / "test")
    unturned = replace(new, cases=[replace(c, copy_signatures=()) for c in new.cases])
    assert seen_groups(new, old) == seen_groups(unturned, old)


def test_the_order_of_the_scans_does_not_change_the_links():
    pictures = [move(head(seed)) for seed in range(3) for move in MOVED.values()]
    last = len(pictures) - 1
    backwards = [(last - a, last - b) for a, b in links_among(pictures[::-1]).copies]
    assert backwards == links_among(pictures).copies != []
