import cv2
import numpy as np
import pytest

from datasets.dataset_files import VOLUME, add_masks, add_scans, anatomy, audit, blocks, save
from tumorboard.datasets.signatures import seen_groups, signature_of
from tumorboard.datasets.thumbnails import make_thumbnail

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
