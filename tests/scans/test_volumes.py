import gzip
import itertools
import json
import pickle

import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st

from scans.scan_files import (
    AFFINE,
    BRIGHT,
    phantom,
    picture,
    read,
    reoriented,
    world_points,
    write_itk,
    write_nifti,
)
from tumorboard.errors import ScanError
from tumorboard.scans import BlankScanError, Channels, encode_mask, read_mask

MASK = (phantom() >= BRIGHT).astype(np.uint8)
ORIENTATIONS = [
    "".join(codes)
    for axes in itertools.permutations(["RL", "AP", "SI"])
    for codes in itertools.product(*axes)
]
WRITERS = {"nii": write_nifti, "nii.gz": write_nifti, "nrrd": write_itk, "mha": write_itk}
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def written_mask(scan):
    grid = pickle.loads(pickle.dumps(scan.grid))
    files = encode_mask((scan.array[0] >= BRIGHT).astype(np.uint8), grid, {1: "tumour"})
    content = gzip.decompress(files[".nii.gz"])
    return (nibabel.Nifti2Image if b"n+2" in content[:8] else nibabel.Nifti1Image).from_bytes(
        content
    )


def shifted(millimetres):
    return nibabel.affines.from_matvec(np.eye(3), [0, 0, millimetres]) @ AFFINE


@pytest.fixture
def scan(tmp_path):
    return read(write_nifti(tmp_path / "scan.nii", phantom()))


@quick
@given(st.sampled_from(ORIENTATIONS), st.sampled_from(ORIENTATIONS), st.sampled_from([*WRITERS]))
def test_any_storage_gives_the_same_mask_in_the_world(tmp_path_factory, codes, other, suffix):
    folder = tmp_path_factory.mktemp("storage")
    array, affine = reoriented(phantom(), AFFINE, codes)
    scan = read(WRITERS[suffix](folder / f"scan.{suffix}", array, affine))
    mask = written_mask(scan)
    assert mask.shape == array.shape
    np.testing.assert_allclose(world_points(mask.dataobj, mask.affine), world_points(MASK, AFFINE))
    given_mask = write_nifti(folder / "mask.nii", *reoriented(MASK, AFFINE, other))
    np.testing.assert_array_equal(read_mask(given_mask, scan), array >= BRIGHT)


@quick
@given(st.sampled_from(ORIENTATIONS), st.sampled_from(["nii", "nrrd"]))
def test_a_slice_is_shown_one_way_and_gets_a_mask_on_its_own_grid(tmp_path_factory, codes, suffix):
    folder = tmp_path_factory.mktemp("slice")
    array, affine = reoriented(phantom((6, 8, 1)), AFFINE, codes)
    scan = read(WRITERS[suffix](folder / f"slice.{suffix}", array, affine))
    np.testing.assert_array_equal(scan.array[0], phantom((6, 8, 1))[::-1, ::-1, 0].T)
    assert scan.grid.spacing == (2, 1)
    mask = written_mask(scan)
    np.testing.assert_array_equal(mask.dataobj, array >= BRIGHT)
    np.testing.assert_allclose(mask.affine, affine)
    nibabel.save(mask, folder / "mask.nii")
    np.testing.assert_array_equal(read_mask(folder / "mask.nii", scan), scan.array[0] >= BRIGHT)


@pytest.mark.parametrize("suffix", WRITERS)
def test_content_decides_the_format(tmp_path, suffix):
    path = WRITERS[suffix](tmp_path / f"a.{suffix}", phantom()).rename(tmp_path / "é [1]+.png")
    np.testing.assert_array_equal(read(path).array[0], phantom())


def test_sform_wins_and_both_forms_are_copied(tmp_path):
    image = nibabel.Nifti1Image(phantom(), None)
    image.set_qform(shifted(40), 1)
    image.set_sform(AFFINE, 4)
    image.header["descrip"] = b"Jane Doe"
    nibabel.save(image, tmp_path / "both.nii")
    scan = read(tmp_path / "both.nii")
    np.testing.assert_allclose(scan.grid.affine, AFFINE)
    header = written_mask(scan).header
    np.testing.assert_allclose(header.get_qform(), shifted(40))
    np.testing.assert_allclose(header.get_sform(), AFFINE)
    assert (header["qform_code"], header["sform_code"], header["descrip"]) == (1, 4, b"")

    image.set_sform(None, 0)
    nibabel.save(image, tmp_path / "qform.nii")
    np.testing.assert_allclose(read(tmp_path / "qform.nii").grid.affine, shifted(40))


def test_with_neither_form_there_is_spacing_but_no_position(tmp_path):
    image = nibabel.Nifti1Image(phantom(), None)
    image.header.set_zooms((1, 2, 3))
    nibabel.save(image, tmp_path / "a.nii")
    scan = read(tmp_path / "a.nii")
    assert (scan.grid.affine, scan.grid.spacing) == (None, (1, 2, 3))
    assert written_mask(scan).header["sform_code"] == 0


def test_big_endian_nifti2_in_metres(tmp_path):
    in_metres = np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE
    image = nibabel.Nifti2Image(phantom(), in_metres, nibabel.Nifti2Header(endianness=">"))
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    scan = read(tmp_path / "a.nii")
    np.testing.assert_array_equal(scan.array[0], phantom())
    np.testing.assert_allclose(scan.grid.affine, AFFINE)
    np.testing.assert_allclose(written_mask(scan).affine, in_metres)


def test_rounded_directions_are_read_and_extreme_shear_is_refused(tmp_path):
    affine = AFFINE.copy()
    affine[0, 1] = 0.001
    assert read(write_nifti(tmp_path / "a.nii", phantom(), affine)).grid.shape == (6, 8, 10)
    affine[0, 1] = 4
    with pytest.raises(ScanError, match=r"sheared by 63\.4 degrees"):
        read(write_nifti(tmp_path / "b.nii", phantom(), affine))


def test_a_mask_may_be_off_by_rounding_but_not_by_5_mm(tmp_path, scan):
    near = write_nifti(tmp_path / "near.nii", MASK, shifted(1e-6))
    np.testing.assert_array_equal(read_mask(near, scan), MASK)
    with pytest.raises(ScanError, match=r"^far\.nii: it lies up to 5 mm off"):
        read_mask(write_nifti(tmp_path / "far.nii", MASK, shifted(5)), scan)


@pytest.mark.parametrize("suffix", ["nii", "nrrd", "mha"])
def test_a_fourth_axis_holds_channels(tmp_path, suffix):
    array = phantom()[..., None] + np.arange(4, dtype=np.int16)
    scan = read(WRITERS[suffix](tmp_path / f"four.{suffix}", array))
    assert scan.channels == ("0", "1", "2", "3")
    np.testing.assert_array_equal(scan.array, np.moveaxis(array, -1, 0))
    np.testing.assert_array_equal(written_mask(scan).dataobj, MASK)
    one = read(WRITERS[suffix](tmp_path / f"one.{suffix}", array[..., :1]))
    assert (one.channels, one.grid.shape) == (("grey",), (6, 8, 10))


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_itk_files_of_two_and_four_dimensions(tmp_path, suffix):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(picture()), tmp_path / f"2.{suffix}", True)
    np.testing.assert_array_equal(read(tmp_path / f"2.{suffix}").array[0], picture())
    volumes = [SimpleITK.GetImageFromArray(phantom().T + offset) for offset in range(2)]
    SimpleITK.WriteImage(SimpleITK.JoinSeries(volumes), tmp_path / f"4.{suffix}")
    np.testing.assert_array_equal(read(tmp_path / f"4.{suffix}").array[1], phantom() + 1)


def test_dataset_json_names_the_channels_and_their_order_is_kept(tmp_path):
    declared = {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": declared}))
    array = np.stack([phantom()] * 4, axis=-1)
    scan = read(write_nifti(tmp_path / "imagesTr/BRATS_001.nii", array))
    assert scan.channels == ("flair", "t1", "t1ce", "t2")
    channels = Channels.of([pickle.loads(pickle.dumps(scan.channels))])
    assert channels.bind(read(write_nifti(tmp_path / "new.nii", array))).shape == (4, 6, 8, 10)


def test_dataset_json_says_ct(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT"}}))
    write_nifti(tmp_path / "imagesTr/liver_0000.nii", phantom())
    scan = read(tmp_path / "imagesTr")
    assert (scan.channels, scan.modality) == (("grey",), "CT")


def test_nan_and_infinity_are_repaired_and_the_repair_is_stated(tmp_path):
    array = phantom().astype(np.float64)
    array[5, 5, :3] = np.nan, np.inf, -np.inf
    scan = read(write_nifti(tmp_path / "a.nii", array))
    low, high = array[np.isfinite(array)].min(), array[np.isfinite(array)].max()
    assert scan.array[0, 5, 5, :3].tolist() == [low, high, low]
    assert scan.repairs[0].startswith("3 NaN or infinite voxels")


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_constant_volume_or_sequence_is_refused(tmp_path, value):
    write_nifti(tmp_path / "a_t1.nii", phantom())
    blank = write_nifti(tmp_path / "a_t2.nii", np.full((6, 8, 10), value, np.float32))
    with pytest.raises(BlankScanError, match="it is blank"):
        read(blank)
    with pytest.raises(BlankScanError, match="t2 is blank"):
        read(tmp_path)


def test_a_scaled_label_is_rounded_and_masks_are_written_unscaled(tmp_path):
    def write_scaled(name, array, slope):
        image = nibabel.Nifti1Image(array, AFFINE)
        image.header.set_slope_inter(slope, 0)
        nibabel.save(image, tmp_path / name)
        return tmp_path / name

    scan = read(write_scaled("scan.nii", phantom() * 2, 0.5))
    np.testing.assert_array_equal(scan.array[0], phantom())
    np.testing.assert_array_equal(read_mask(write_scaled("m.nii", MASK * 252, 1 / 255), scan), MASK)
    written = written_mask(scan)
    assert (written.get_data_dtype(), written.dataobj.slope) == (np.uint8, 1)
    with pytest.raises(ScanError, match="fractions between its labels"):
        read_mask(write_scaled("blurred.nii", MASK * 5, 0.5), scan)


def test_mask_bytes_repeat(scan):
    content = encode_mask(MASK, scan.grid, {1: "tumour"})[".nii.gz"]
    assert content == encode_mask(MASK, scan.grid, {1: "tumour"})[".nii.gz"]
    assert content[4:8] == bytes(4)  # gzip's timestamp


def test_sequences_are_reoriented_onto_one_grid_or_refused(tmp_path):
    write_nifti(tmp_path / "a-t1n.nii", phantom())
    write_itk(tmp_path / "a-t2f.mha", *reoriented(phantom() + 1, AFFINE, "SLP"))
    scan = read(tmp_path)
    assert scan.channels == ("t1", "flair")
    np.testing.assert_array_equal(scan.array[1], phantom() + 1)
    write_nifti(tmp_path / "a-t2w.nii", phantom(), shifted(5))
    with pytest.raises(ScanError, match=r"a-t2w\.nii: it lies up to 5 mm off the grid of a-t1n"):
        read(tmp_path)
