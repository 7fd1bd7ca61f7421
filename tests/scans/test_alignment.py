import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from scans.heads import STILL, dice, grid, image, lesion, moved, write_study
from scans.scan_files import (
    BRIGHT,
    phantom,
    read,
    world_points,
    write_dicom_series,
    write_nifti,
)
from tumorboard.datasets.audit import audit_data
from tumorboard.errors import ScanError
from tumorboard.scans import Part, ScanSource, encode_mask, read_mask, read_scan
from tumorboard.scans.geometry import as_stored, placed_grid, resample, straightened
from tumorboard.scans.movement import HeadFinder
from tumorboard.scans.skull import has_skull

FINE = grid((2.5, 2.5, 2.5), (4, 0, -3))
AXIAL = grid((-2, -2, 5), (-11, 2, 5))
CORONAL = grid((2, 5, -2), (6, 0, 0))
NOD, TURN = moved((5, 1, -2), (3, -7, 5)), moved((-2, 3, 4), (-6, 2, 4))
RAW = {"t1ce": (FINE, STILL), "t2": (CORONAL, TURN), "flair": (AXIAL, NOD)}


def error_mm(scan, channel, truth):
    (found,) = (one.movement for one in scan.alignment.acquired if one.channel == channel)
    points = np.vstack([50 * np.hstack([np.eye(3), -np.eye(3)]), np.ones(6)])
    return np.linalg.norm((found - truth) @ points, axis=0).max()


def forbid_registration(monkeypatch):
    monkeypatch.setattr(HeadFinder, "__init__", lambda *_: pytest.fail("it was registered"))


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return read(write_study(tmp_path_factory.mktemp("study") / "case", RAW, skull=True))


def test_a_raw_study_is_put_on_the_grid_of_its_reference(raw):
    assert (raw.alignment.reference, raw.alignment.doubts) == ("t1ce", ())
    np.testing.assert_allclose(raw.grid.affine, FINE[1], atol=1e-4)
    channels = dict(zip(raw.channels, raw.array, strict=True))
    np.testing.assert_array_equal(channels["t1ce"], image("t1ce", FINE, skull=True))
    for name in ("t2", "flair"):
        assert error_mm(raw, name, RAW[name][1]) < 1
        unmoved = image(name, FINE, skull=True)
        assert np.corrcoef(channels[name].ravel(), unmoved.ravel())[0, 1] > 0.93
    assert "flair was aligned to t1ce: the head had moved 9." in " ".join(raw.repairs)


@pytest.mark.parametrize("drawn_on", RAW)
def test_a_mask_on_any_sequence_is_carried_along(raw, tmp_path, drawn_on):
    on, movement = RAW[drawn_on]
    file = write_nifti(tmp_path / "mask.nii", lesion(on, movement).astype(np.uint8) * 2, on[1])
    mask = read_mask(file, raw)
    assert set(np.unique(mask)) == {0, 2}
    assert dice(mask > 0, lesion(FINE)) > 0.92


def test_a_mask_on_none_of_the_grids_is_refused(raw, tmp_path):
    on = grid((4, 4, 4))
    with pytest.raises(ScanError, match=r"mask\.nii: it is 44 x 52 x 40"):
        read_mask(write_nifti(tmp_path / "mask.nii", lesion(on).astype(np.uint8), on[1]), raw)


def test_a_head_that_moved_on_a_shared_grid_is_aligned_and_its_seg_follows_its_series(tmp_path):
    on, study, parts = grid((3, 3, 4)), uid.generate_uid(), []
    for name, movement in {"t1": STILL, "t1ce": STILL, "flair": NOD}.items():
        array = image(name, on, movement, skull=True)
        folder = write_dicom_series(tmp_path / name, array, on[1], StudyInstanceUID=study)
        parts.append(Part(tuple(folder.iterdir()), name))
    scan = read_scan(ScanSource("study", tuple(parts)))
    assert [name for name, _ in scan.alignment.movements] == ["flair"]
    assert error_mm(scan, "flair", NOD) < 1

    drawn = lesion(on, NOD).astype(np.uint8)
    seg = encode_mask(drawn, read(tmp_path / "flair").grid, {1: "lesion"})[".seg.dcm"]
    (tmp_path / "drawn.dcm").write_bytes(seg)
    for file in (tmp_path / "drawn.dcm", write_nifti(tmp_path / "mask_flair.nii", drawn, on[1])):
        assert dice(read_mask(file, scan) > 0, lesion(on)) > 0.9
    unnamed = write_nifti(tmp_path / "mask.nii", drawn, on[1])
    np.testing.assert_array_equal(read_mask(unnamed, scan), drawn)


@pytest.mark.parametrize("skull", [False, True])
def test_an_aligned_study_keeps_its_voxels(tmp_path, monkeypatch, skull):
    on = grid((3, 3, 4))
    if not skull:
        forbid_registration(monkeypatch)
    scan = read(write_study(tmp_path / "a", dict.fromkeys(RAW, (on, STILL)), skull=skull))
    np.testing.assert_array_equal(scan.array, [image(n, on, skull=skull) for n in scan.channels])
    assert (scan.repairs, scan.alignment.doubts, has_skull(scan)) == ((), (), skull)


def test_a_head_far_from_where_the_header_puts_it_is_found(tmp_path):
    far = moved((14, 0, 5), (20, 150, -90))
    placements = {"t1": (grid(), STILL), "flair": (grid((3, 3, 5), centre=far[:3, 3]), far)}
    assert error_mm(read(write_study(tmp_path / "a", placements, skull=True)), "flair", far) < 1


def test_another_patients_sequence_is_refused_or_doubted(tmp_path):
    write_study(tmp_path / "a", {"t1": (grid(), STILL)}, skull=True)
    other = {"patient": 1, "skull": True, "lesions": ()}
    write_study(tmp_path / "a", {"flair": (AXIAL, STILL)}, **other)
    with pytest.raises(ScanError, match=r"a_flair\.nii: aligning flair to t1 failed"):
        read(tmp_path / "a")
    write_study(tmp_path / "a", {"flair": (grid(), STILL)}, **other)
    assert "flair to t1 is doubtful" in read(tmp_path / "a").alignment.doubts[0]


def test_a_slab_is_not_the_reference_and_sends_the_study_to_review(tmp_path):
    placements = {"t1ce": (grid((2, 2, 2), sides=(176, 208, 50)), STILL), "flair": (AXIAL, STILL)}
    alignment = read(write_study(tmp_path / "a", placements, skull=True)).alignment
    assert alignment.reference == "flair"
    assert "% of the brain is on both" in alignment.doubts[0]


def test_training_data_is_registered_once_and_a_doubtful_study_is_left_out(tmp_path, monkeypatch):
    on, thick = grid((4, 4, 4)), grid((3, 3, 5), (8, 0, 0))
    for patient, t2_of in enumerate((0, 1, 7)):
        folder, t2 = tmp_path / f"data/case{patient}", on if patient == 2 else thick
        write_study(folder, {"t1": (on, STILL)}, patient=patient, skull=True)
        write_study(folder, {"t2": (t2, NOD)}, patient=t2_of, skull=True)
        mask = lesion(t2, NOD).astype(np.uint8)
        write_nifti(folder / f"{folder.name}_seg.nii", mask, t2[1])
    audit = audit_data(tmp_path / "data", tmp_path / "scratch")
    assert [(one.file, "doubtful" in one.cause) for one in audit.problems] == [("case2", True)]
    assert [one.has_skull for one in audit.cases] == [True, True]

    case, fresh = audit.cases[0].case, read(tmp_path / "data/case0")
    forbid_registration(monkeypatch)
    scan = read_scan(case.source)
    np.testing.assert_array_equal(scan.array, fresh.array)
    labels, _ = case.mask_reading.read(case.mask, scan, audit.mask_scheme, "mask")
    assert dice(labels > 0, lesion(on)) > 0.88


@given(st.floats(-30, 30), st.tuples(*[st.floats(-90, 90)] * 3), st.sampled_from([1, -1]))
def test_a_mask_survives_straightening_at_any_tilt(tilt, degrees, handedness):
    affine = np.diag([handedness, 2.0, 3, 1])
    affine[1, 2] = 3 * np.tan(np.radians(tilt))
    sheared = placed_grid((6, 8, 10), moved(degrees, (5, -9, 30)) @ affine)
    straight, mask = straightened(sheared), phantom()
    assert np.prod(straight.spacing) == pytest.approx(6, rel=1e-3)
    np.testing.assert_array_equal(as_stored(resample(mask, sheared, straight), straight)[0], mask)


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="dcm2niix is not installed")
@pytest.mark.parametrize("degrees", [(9, -14, 21), (0, 90, 7), (84, 0, 0)])
def test_dicom_lies_where_dcm2niix_puts_it(tmp_path, degrees):
    affine = moved(degrees, (31, 47, -20)) @ np.diag([-0.9, -1.3, 3, 1])
    scan = read(write_dicom_series(tmp_path / "dicom", phantom(), affine))
    subprocess.run(["dcm2niix", "-f", "theirs", "-o", tmp_path, tmp_path / "dicom"], check=True)
    theirs = nibabel.load(tmp_path / "theirs.nii")
    np.testing.assert_allclose(
        world_points(scan.array[0] >= BRIGHT, scan.grid.affine),
        world_points(theirs.get_fdata() >= BRIGHT, theirs.affine),
        atol=0.01,
    )
    np.testing.assert_array_equal(read_mask(tmp_path / "theirs.nii", scan), phantom())
