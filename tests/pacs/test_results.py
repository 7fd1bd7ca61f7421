"""The SEG, the report and the RTSTRUCT, and RTSTRUCT as a mask."""

import copy
import io
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.transform import Rotation

from pacs.exports import dciodvfy_errors, points_in_seg
from scans.scan_files import (
    AFFINE,
    FLIP_LPS,
    phantom,
    read,
    reoriented,
    world_points,
    write_dicom_series,
    write_enhanced_dicom,
    write_nifti,
)
from tumorboard.errors import ScanError
from tumorboard.inference.prediction import Prediction
from tumorboard.scans import measure_lesions, read_mask
from tumorboard.scans.each_lesion import list_lesions
from tumorboard.scans.masks import open_mask
from tumorboard.scans.polygons import fill, outline

LABELS = {1: "non_enhancing_core", 2: "oedema", 4: "enhancing"}
TRUTH = np.zeros((22, 14, 7), np.uint8)
TRUTH[2:15, 3:11, 1:4], TRUTH[4:9, 5:9, 2], TRUTH[19:, :2, 5] = 2, 4, 2
TURNED = np.block(
    [[Rotation.from_euler("xz", [20, 35], True).as_matrix(), np.zeros((3, 1))], [0, 0, 0, 1]]
)
SHEARED = AFFINE + np.outer([0, 1, 0, 0], [0, 0, 1, 0])


def scan_of(folder, codes="RAS", affine=AFFINE, write=write_dicom_series):
    """Its voxels are the true labels."""
    return read(write(folder / "scan", *reoriented(TRUTH, affine, codes)))


def answer(scan, mask=None, **fields):
    mask = scan.array[0] if mask is None else mask
    grid = replace(scan.grid, midline=(1, 0, 0, -6))
    return Prediction(
        **{"input": "scan", "version": "v1", "members": {}, "mask_labels": LABELS} | fields,
        mask=mask,
        grid=grid,
        lesions={"whole_tumour": measure_lesions(mask, grid).model_dump()},
        each_lesion={"whole_tumour": list_lesions(mask > 0, grid)},
    )


def files_of(prediction):
    files, problem = prediction.result_files(rtstruct=True)
    assert problem is None
    return {suffix: content for suffix, content in files.items() if suffix.endswith(".dcm")}


def parsed(content):
    return pydicom.dcmread(io.BytesIO(content))


def items(dataset, kind):
    for item in dataset.get("ContentSequence", ()):
        yield from [item] if item.ValueType == kind else items(item, kind)


@pytest.mark.parametrize("write", [write_dicom_series, write_enhanced_dicom])
@pytest.mark.parametrize(("codes", "affine"), [("LPS", AFFINE), ("PIL", TURNED @ AFFINE)])
def test_each_file_is_valid_and_lies_on_the_lesion(tmp_path, write, codes, affine):
    scan = scan_of(tmp_path, codes, affine, write)
    files = files_of(answer(scan))
    assert list(files) == [".seg.dcm", ".rtstruct.dcm", ".sr.dcm"]
    np.testing.assert_allclose(
        points_in_seg(files[".seg.dcm"]), world_points(TRUTH, affine), atol=0.01
    )
    (tmp_path / "rt").write_bytes(files[".rtstruct.dcm"])
    converted = read(write_nifti(tmp_path / "scan.nii", TRUTH, affine))
    for one in (scan, converted):
        np.testing.assert_array_equal(read_mask(tmp_path / "rt", one), np.minimum(one.array[0], 3))

    # Each diameter's middle, placed by the source images' own tags, is in the lesion.
    sources = {one.SOPInstanceUID: one for one in map(pydicom.dcmread, source_files(tmp_path))}
    lines = [
        line for kind in ("SCOORD", "SCOORD3D") for line in items(parsed(files[".sr.dcm"]), kind)
    ]
    assert [line.ValueType for line in lines] == ["SCOORD" if codes == "LPS" else "SCOORD3D"] * 4
    for line in lines:
        middle = np.reshape(line.GraphicData, (2, -1)).mean(0, keepdims=True)
        if line.ValueType == "SCOORD":
            (source,) = line.ContentSequence[0].ReferencedSOPSequence
            middle = highdicom.spatial.ImageToReferenceTransformer.for_image(
                sources[source.ReferencedSOPInstanceUID], source.get("ReferencedFrameNumber")
            )(middle)
        index = np.linalg.solve(FLIP_LPS @ affine, [*middle[0], 1])[:3]
        assert TRUTH[tuple(index.round().astype(int))]
    for content in files.values():
        result = parsed(content)
        assert (result.PatientID, result.ContentQualification) == ("P007", "RESEARCH")
        assert "for research only" in result.SeriesDescription
        assert dciodvfy_errors(content, tmp_path) == []


def source_files(folder):
    return [*(folder / "scan").glob("*.dcm")] or [folder / "scan"]


def test_results_for_a_tilted_gantry_lie_on_its_own_slices(tmp_path):
    scan = read(write_dicom_series(tmp_path / "scan", TRUTH, SHEARED))
    files = files_of(answer(scan, mask=(scan.array[0] > 1).astype(np.uint8)))
    for suffix in (".seg.dcm", ".rtstruct.dcm"):
        (tmp_path / "mask").write_bytes(files[suffix])
        found = read_mask(tmp_path / "mask", scan) > 0
        assert (found != (scan.array[0] > 1)).sum() < 0.2 * found.sum()


def test_segments_have_their_tissues_codes_and_colours(tmp_path):
    labels = LABELS | {5: "anterior", 6: "ü" * 70}
    seg = parsed(files_of(answer(scan_of(tmp_path), mask_labels=labels))[".seg.dcm"])
    codes = [one.SegmentedPropertyTypeCodeSequence[0].CodeValue for one in seg.SegmentSequence]
    assert codes == ["C81175", "79654002", "C113842", "85756007", "85756007"]
    assert len({tuple(one.RecommendedDisplayCIELabValue) for one in seg.SegmentSequence}) == 5


def test_the_report_has_the_measurements_and_every_doubt(tmp_path):
    prediction = answer(
        scan_of(tmp_path),
        review_reasons=("The members disagree.",),
        missing_sequences=("t1ce",),
        not_assessable={"tumour_core": "It needs t1ce."},
        expected_dice=0.71,
    )
    report = highdicom.sr.srread(io.BytesIO(files_of(prediction)[".sr.dcm"]))
    groups = {one.tracking_identifier: one for one in report.content.get_image_measurement_groups()}
    assert [one.value for one in groups["whole_tumour, in all"].get_measurements()] == [1.908]
    for lesion, side in zip(prediction.each_lesion["whole_tumour"], ["Left", "Right"], strict=True):
        group = groups[f"whole_tumour, lesion {lesion.number}"]
        sizes = {one.name.meaning: one.value for one in group.get_measurements()}
        own = lesion.volume_ml, lesion.long_axis_mm, lesion.short_axis_mm
        expected = dict(zip(("Volume", "Long axis", "Short axis"), own, strict=True))
        assert sizes == pytest.approx(expected, abs=1e-3)
        assert group.finding_sites[0].laterality.meaning == side
    segments = report.content.get_volumetric_roi_measurement_groups()
    assert [one.referenced_segment.referenced_segment_numbers for one in segments] == [[2], [3]]
    text = " ".join(item.TextValue for item in items(report, "TEXT"))
    for part in ("members disagree", "sequences: t1ce", "tumour_core: not assessable", "0.71"):
        assert part in text
    assert "needs review" in report.SeriesDescription


def test_an_empty_mask_a_slice_and_a_class_alone_get_valid_files(tmp_path):
    volume = scan_of(tmp_path)
    one_slice = read(write_dicom_series(tmp_path / "slice", TRUTH[..., 2:3]))
    classified = Prediction(
        input="", version="v1", members={}, grid=volume.grid, label="a", probabilities={"a": 0.9}
    )
    results = [files_of(one) for one in (answer(volume, 0 * TRUTH), answer(one_slice), classified)]
    assert [len(files) for files in results] == [3, 3, 1]
    assert b"Class: a, with a probability of 0.90" in results[2][".sr.dcm"]
    (tmp_path / "rt").write_bytes(results[1][".rtstruct.dcm"])
    np.testing.assert_array_equal(read_mask(tmp_path / "rt", one_slice) > 0, one_slice.array[0] > 0)
    for content in (content for files in results for content in files.values()):
        assert dciodvfy_errors(content, tmp_path) == []


def test_uids_follow_the_model_the_images_and_the_answer(tmp_path):
    def uids(*given, **fields):
        seg = parsed(answer(*given, **fields).result_files().files[".seg.dcm"])
        return np.array([seg.SeriesInstanceUID, seg.SOPInstanceUID])

    first = uids(scan := scan_of(tmp_path))
    assert list(first == uids(read(tmp_path / "scan"))) == [True, True]
    assert list(first == uids(scan, TRUTH // 4)) == [True, False]
    assert list(first == uids(scan, version="v2")) == [False, False]
    assert list(first == uids(scan_of(tmp_path))) == [False, False]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()))
def test_any_slice_comes_back_from_its_outlines(mask):
    polygons = outline(mask)
    assert bool(polygons) == mask.any()
    if polygons:
        np.testing.assert_array_equal(fill(polygons, mask.shape), mask)
        # A reader that knows nothing of holes fills each polygon alone.
        np.testing.assert_array_equal(sum(fill([one], mask.shape) for one in polygons), mask)


@pytest.fixture
def drawn(tmp_path):
    """A scan, and a function that saves an RTSTRUCT of these contours on it."""
    scan = scan_of(tmp_path)
    template = parsed(files_of(answer(scan))[".rtstruct.dcm"])

    def save(*contours, change=lambda _: None):
        dataset, own = copy.deepcopy(template), []
        for kind, indices in contours:
            own.append(contour := pydicom.Dataset())
            points = np.insert(indices, 3, 1, axis=1) @ (FLIP_LPS @ AFFINE)[:3].T
            contour.ContourGeometricType, contour.ContourData = kind, points.ravel().tolist()
        dataset.ROIContourSequence[0].ContourSequence = own
        del dataset.ROIContourSequence[1:]
        change(dataset)
        dataset.save_as(tmp_path / "rt")
        return tmp_path / "rt"

    return scan, save


def box(left, right, top, bottom, z=2, kind="CLOSED_PLANAR"):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return kind, [(x - 0.5, y - 0.5, z) for x, y in corners]


def test_a_contour_inside_another_is_a_hole_and_one_inside_that_an_island(drawn):
    scan, save = drawn
    outer, marker = box(-3, 15, 1, 12), ("POINT", [(18, 3, 2.5)])
    path = save(outer, outer, box(3, 12, 3, 9, kind="CLOSEDPLANAR_XOR"), box(5, 7, 4, 6), marker)
    expected = np.zeros_like(TRUTH)
    expected[:15, 1:12, 2], expected[3:12, 3:9, 2], expected[5:7, 4:6, 2] = 1, 0, 1
    mask = open_mask(path, scan)
    np.testing.assert_array_equal(mask.values, expected)
    assert mask.segments[1][0].label == "non_enhancing_core"


def test_the_bodys_outline_is_no_region(drawn):
    def as_body(dataset):
        dataset.RTROIObservationsSequence[0].RTROIInterpretedType = "EXTERNAL"

    assert not read_mask(drawn[1](box(1, 9, 1, 5), change=as_body), drawn[0]).any()


@pytest.mark.parametrize(
    ("contour", "cause"),
    [
        (box(1, 9, 1, 5, z=2.5), "do not lie on its scan's slices"),
        (box(1, 9, 1, 5, z=-1), "outside its scan"),
        (box(40, 49, 1, 5), "outside its scan"),
    ],
)
def test_contours_of_another_series_are_refused(drawn, contour, cause):
    with pytest.raises(ScanError, match=f"^rt: .*{cause}"):
        read_mask(drawn[1](contour), drawn[0])


def test_contours_in_another_frame_of_reference_are_refused(drawn, tmp_path):
    other = read(write_dicom_series(tmp_path / "other", phantom(TRUTH.shape)))
    with pytest.raises(ScanError, match="another frame of reference"):
        read_mask(drawn[1](box(1, 9, 1, 5)), other)
