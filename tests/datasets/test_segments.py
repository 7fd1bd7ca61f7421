"""DICOM SEG and 3D Slicer masks, whose segments are bound by name."""

import io

import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from datasets.dataset_files import VOLUME, anatomy, audit, blocks, problem_kinds, save
from datasets.truths import truths
from scans.scan_files import AFFINE, read, reoriented, write_dicom_series, write_itk
from tumorboard.datasets.mask_scheme import BINARY, BRATS_2021, MaskScheme
from tumorboard.datasets.named_segments import name_segments, scheme_of_segments
from tumorboard.errors import TumorboardError
from tumorboard.scans import encode_mask, read_mask
from tumorboard.scans.scan import Grid
from tumorboard.scans.segments import Overlay, Segment
from tumorboard.tasks import Segmentation

PARTS = blocks(1, 2, 3, shape=VOLUME)
A, B, C = (np.equal(PARTS, value) for value in (1, 2, 3))
LESION, EDEMA = ("52988006", "Lesion"), ("79654002", "Edema")


def add_segs(root, *files):
    """Each file is a list of (label, voxels) or (label, voxels, code)."""
    rows = ["image,mask"]
    for at, segments in enumerate(files):
        series = write_dicom_series(root / f"s{at}", anatomy(at, VOLUME), PatientID=f"P00{at}")
        mask = sum(number * segment[1] for number, segment in enumerate(segments, 1))
        names = {number: segment[0] for number, segment in enumerate(segments, 1)}
        seg = pydicom.dcmread(io.BytesIO(encode_mask(mask, read(series).grid, names)[".seg.dcm"]))
        for item, (_, _, *code) in zip(seg.SegmentSequence, segments, strict=True):
            kind = item.SegmentedPropertyTypeCodeSequence[0]
            kind.CodeValue, kind.CodeMeaning = code[0] if code else LESION
        seg.save_as(root / f"{at}.dcm")
        rows.append(f"s{at},{at}.dcm")
    (root / "cases.csv").write_text("\n".join(rows))
    return root / "cases.csv"


def add_slicer(root, name, layers, segments, affine=AFFINE):
    """Each segment is (name, layer, value)."""
    write_itk(root / f"{name}.nrrd", anatomy(name, VOLUME))
    array = np.stack(layers, -1) if len(layers) > 1 else layers[0]
    path = write_itk(root / f"{name}.seg.nrrd", array.astype(np.uint8), affine)
    image = SimpleITK.ReadImage(path)
    for at, segment in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), segment, strict=False):
            image.SetMetaData(f"Segment{at}_{key}", str(value))
    SimpleITK.WriteImage(image, path, True)
    return path


def by_region(found):
    return [dict(zip(found.mask_scheme.regions, own, strict=True)) for own in truths(found)]


def test_segments_are_bound_by_label_whatever_their_numbers(tmp_path):
    files = [("oedema", A), ("core", B)], [("Core", B), ("oedema", A)], [("Edema", A)]
    found = audit(add_segs(tmp_path, *files))
    both = {"oedema": A, "core": B}
    np.testing.assert_equal(by_region(found), [both, both, {"oedema": A, "core": A & B}])
    assert [mapping.masks for mapping in found.label_mappings] == [3]


@pytest.mark.parametrize("label", ["Ödem", "Segment 2"])
def test_segments_are_bound_by_a_code_that_tells_them_apart(tmp_path, label):
    files = [("oedema", A, EDEMA), ("bed", B)], [("scar", C), (label, A, EDEMA)]
    first, second = by_region(audit(add_segs(tmp_path, *files)))
    assert sorted(first) == ["bed", "edema" if label == "Segment 2" else "oedema", "scar"]
    name = next(name for name in first if "edema" in name)
    np.testing.assert_array_equal([first[name], second[name], second["scar"]], [A, A, C])


def test_one_kind_of_segment_is_binary_and_a_patients_id_is_no_part_of_a_name(tmp_path):
    found = audit(add_segs(tmp_path, [("P000 tumor", A)], [("Tumour_P001", B)]))
    assert found.mask_scheme == BINARY
    np.testing.assert_array_equal(truths(found), [[A], [B]])


def test_names_that_differ_in_every_file_are_refused(tmp_path):
    table = add_segs(tmp_path, *([(f"drawn by {who}", A)] for who in "abcde"))
    with pytest.raises(TumorboardError, match="5 of them are in only one file each"):
        audit(table)
    assert list(audit(table, label_scheme="values").mask_scheme.regions) == ["lesion"]


def test_segments_named_for_tissues_score_a_brats_model_and_pool_with_brats(tmp_path):
    segments = [("Enhancing tumor", 0, 1), ("Necrosis", 0, 2), ("Edema", 0, 3)]
    add_slicer(tmp_path, "a", [PARTS], segments)
    right = [A | B | C, A | B, A]
    np.testing.assert_array_equal(truths(audit(tmp_path), BRATS_2021), [right])
    np.testing.assert_array_equal(truths(audit(tmp_path, label_scheme="brats2021")), [right])
    save(tmp_path / "BraTS20_001.nii", anatomy(1, VOLUME))
    save(tmp_path / "BraTS20_001_seg.nii", blocks(4, 1, 2, shape=VOLUME))
    np.testing.assert_array_equal(truths(audit(tmp_path, layout="mask-files")), [right] * 2)


def test_a_model_is_never_scored_on_other_segments_by_number(tmp_path):
    add_slicer(tmp_path, "a", [PARTS * ~C], [("left", 0, 1), ("right", 0, 2)])
    found = audit(tmp_path)
    swapped = MaskScheme.of_labels("segments", {1: "Right", 2: "left"})
    np.testing.assert_array_equal(truths(found, swapped), [[B, A]])
    unnamed = MaskScheme.of_labels("values", {1: "label_1", 2: "label_2"})
    np.testing.assert_array_equal(truths(found, unnamed), [[A, B]])
    with pytest.raises(TumorboardError, match="the model finds front, back"):
        truths(found, MaskScheme.of_labels("dataset.json", {1: "front", 2: "back"}))


def test_overlapping_layers_are_regions_by_name(tmp_path):
    add_slicer(tmp_path, "a", [A | B, B], [("whole", 0, 1), ("back", 1, 1)])
    add_slicer(tmp_path, "b", [B * 7, (A | B) * 2], [("Whole", 1, 2), ("back", 0, 7)])
    add_slicer(tmp_path, "older", [B, A | B], [("back",), ("whole",)])
    found = audit(tmp_path)
    assert (list(found.mask_scheme.regions), found.mask_scheme.nested) == (["whole", "back"], True)
    np.testing.assert_array_equal(truths(found), [[A | B, B]] * 3)


def test_a_cropped_and_turned_slicer_mask_lies_on_its_scan(tmp_path):
    affine = AFFINE.copy()
    affine[:3, 3] += AFFINE[:3, :3] @ [1, 2, 0]
    cropped, affine = reoriented(PARTS[1:10, 2:8], affine, "SLP")
    path = add_slicer(tmp_path, "a", [cropped], [(n, 0, v) for v, n in enumerate("xyz", 1)], affine)
    np.testing.assert_array_equal(read_mask(path, read(tmp_path / "a.nrrd")), PARTS)


def test_unknown_values_and_segments_are_reported(tmp_path):
    segments = [("x", 0, 1), ("y", 0, 2), ("z", 0, 3)]
    for name in "ab":
        add_slicer(tmp_path / "train", name, [PARTS * ~C], segments)
    add_slicer(tmp_path / "train", "c", [PARTS], segments[:2])
    add_slicer(tmp_path / "test", "d", [PARTS], segments)
    found = audit(tmp_path)
    assert list(problem_kinds(found)) == ["test/d.seg.nrrd", "train/c.seg.nrrd"]
    assert list(found.mask_scheme.regions) == ["x", "y"]


@given(arrays(bool, (3, 4, 5), elements=st.booleans(), fill=st.nothing()), st.permutations("xyz"))
def test_any_overlap_survives_being_written_as_one_label_map(layers, labels):
    layers[:, 0, 0] = True
    grid = Grid((4, 5))
    overlay = Overlay([Segment(at, label) for at, label in enumerate(labels, 1)], grid)
    for at, layer in enumerate(layers, 1):
        overlay.add(layer * at, grid)
    segments = overlay.mask().segments
    scheme, _ = scheme_of_segments([(segments, *name_segments([(segments, None)]))])
    task = Segmentation(scheme=scheme)
    truth = layers[[labels.index(region) for region in task.outputs]]
    mask = task.findings(truth.astype(np.float32), grid)["mask"]
    np.testing.assert_array_equal([np.isin(mask, own) for own in scheme.regions.values()], truth)
