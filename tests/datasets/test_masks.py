import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from datasets.dataset_files import PICTURE, VOLUME, add_scans, audit, blocks, problem_kinds, save
from datasets.truths import truths
from tumorboard.datasets.mask_scheme import BINARY, BRATS_2021, MaskScheme
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.scans import encode_mask, read_mask, read_scan
from tumorboard.tasks import Segmentation


def audit_masks(root, masks, **options):
    for name, mask in masks.items():
        add_scans(root, f"images/{name.partition('.')[0]}.png")
        save(root / "masks" / name, mask)
    return audit(root, **options)


def encoded(found):
    return [
        c.case.mask_reading.read(c.case.mask, read_scan(c.case.source), found.mask_scheme, "")[0]
        for c in found.cases
    ]


def test_binary_masks_of_every_kind_are_one_task(tmp_path):
    masks = {"a.png": blocks(255), "b.png": blocks(1), "c.jpg": blocks(255), "d.png": blocks()}
    found = audit_masks(tmp_path, masks)
    assert found.mask_scheme == BINARY
    np.testing.assert_array_equal(encoded(found), [blocks(1)] * 3 + [blocks()])


@pytest.mark.parametrize("sigma", [0.7, 2, 4])
def test_a_smoothed_binary_mask_is_cut_at_half_range(tmp_path, sigma):
    smoothed = gaussian_filter(blocks(0, 255, 255), sigma)
    found = audit_masks(tmp_path, {"a.png": smoothed})
    np.testing.assert_array_equal(encoded(found)[0], smoothed > 127)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("b.jpg", blocks(128, 255)),
        ("b.jpg", blocks(1, 2, 3)),
        ("b.png", gaussian_filter(blocks(85, 170, 255), 1)),
    ],
)
def test_blurred_classes_are_refused(tmp_path, name, mask):
    found = audit_masks(tmp_path, {"a.png": blocks(255), name: mask})
    assert problem_kinds(found) == {f"masks/{name}": "bad_mask"}
    assert "blurred" in found.problems[0].cause


@pytest.mark.parametrize("values", [(1, 2), (128, 255), (85, 170, 255)])
def test_a_mask_with_one_of_several_labels_keeps_its_value(tmp_path, values):
    masks = {"a.png": blocks(*values), "b.png": blocks(values[-1])}
    found = audit_masks(tmp_path, masks)
    assert tuple(found.mask_scheme.labels) == values
    np.testing.assert_array_equal(encoded(found), list(masks.values()))


def test_one_odd_mask_does_not_change_a_binary_task(tmp_path):
    masks = {f"{n}.png": blocks(255) for n in range(10)} | {"odd.png": blocks(7, 255)}
    found = audit_masks(tmp_path, masks)
    assert (found.mask_scheme, problem_kinds(found)) == (BINARY, {"masks/odd.png": "bad_mask"})
    assert tuple(audit(tmp_path, label_scheme="values").mask_scheme.labels) == (7, 255)


def test_test_masks_do_not_decide_the_scheme(tmp_path):
    audit_masks(tmp_path / "train", {"a.png": blocks(1)})
    audit_masks(tmp_path / "test", {"b.png": blocks(1, 2)})
    found = audit(tmp_path)
    assert (found.mask_scheme, problem_kinds(found)) == (BINARY, {"test/masks/b.png": "bad_mask"})


@pytest.mark.parametrize("scheme", [BINARY, BRATS_2021])
def test_foreign_values_are_refused(scheme):
    with pytest.raises(ScanError, match="x: holds the values 1, 3"):
        scheme.encode(blocks(1, 3), "x")


def test_a_scheme_survives_json():
    restored = MaskScheme.model_validate_json(BRATS_2021.model_dump_json())
    assert restored == BRATS_2021
    assert list(restored.regions) == ["whole_tumour", "tumour_core", "enhancing"]


def test_a_misspelt_scheme(tmp_path):
    with pytest.raises(TumorboardError, match="Did you mean 'brats2023'"):
        audit(tmp_path, label_scheme="brats-2023")


@pytest.mark.parametrize("suffix", [".nii", ".png"])
@pytest.mark.parametrize("values", [(100, 1002), (17, 1002, 40000)])
def test_large_labels_are_classes_and_are_written_back(tmp_path, suffix, values):
    shape = VOLUME if suffix == ".nii" else PICTURE
    mask = np.take([0, *values], blocks(*range(1, len(values) + 1), shape=shape)).astype(np.uint16)
    add_scans(tmp_path / "data", f"a{suffix}")
    save(tmp_path / f"data/a_mask{suffix}", mask)
    found = audit(tmp_path / "data")
    task, scan = Segmentation(scheme=found.mask_scheme), read_scan(found.cases[0].case.source)
    assert task.outputs == tuple(f"label_{value}" for value in values)
    answer = task.findings(truths(found)[0].astype(np.float32), scan.grid)
    ((ending, content),) = encode_mask(answer["mask"], scan.grid, answer["mask_labels"]).items()
    (tmp_path / f"out{ending}").write_bytes(content)
    np.testing.assert_array_equal(read_mask(tmp_path / f"out{ending}", scan), mask)
