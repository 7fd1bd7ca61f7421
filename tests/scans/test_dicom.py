import copy
import io
import pickle
from unittest.mock import ANY

import gdcm
import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.valuerep import validate_value
from scipy.spatial.transform import Rotation

from scans.scan_files import (
    AFFINE,
    BRIGHT,
    dicom_slices,
    phantom,
    read,
    reoriented,
    save_slices,
    world_points,
    write_dicom_series,
    write_enhanced_dicom,
    write_nifti,
)
from tumorboard.errors import ScanError
from tumorboard.scans import encode_mask, find_scans, group_dicom_series, read_mask, read_scan
from tumorboard.scans.mask_files import encoded_mask

OBLIQUE = (
    nibabel.affines.from_matvec(Rotation.from_euler("xz", [20, 35], True).as_matrix()) @ AFFINE
)
LESION = world_points(phantom() >= BRIGHT, AFFINE)


def transcode(path, syntax):
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == syntax


def seg_of(scan):
    encoded = encoded_mask(scan.array[0] >= BRIGHT, scan.grid, {1: "tumour"})
    assert encoded.dicom_seg_problem is None
    seg = highdicom.seg.segread(io.BytesIO(encoded.files[".seg.dcm"]))
    for element in seg.iterall():
        if element.VR in ("DA", "TM", "LO", "SH", "CS", "AS", "DS", "PN") and element.VM == 1:
            validate_value(element.VR, str(element.value), pydicom.config.RAISE)
    return seg


def assert_lies_on_the_lesion(seg, affine=AFFINE):
    volume = seg.get_volume(combine_segments=True)
    found = world_points(volume.array, volume.get_affine("RAS"))
    np.testing.assert_allclose(found, world_points(phantom() >= BRIGHT, affine), atol=0.02)


def one_slice(folder, **tags):
    pixels = phantom((40, 48, 1))
    return save_slices(folder, dicom_slices(pixels, **tags))[0], pixels[..., 0].T


@pytest.mark.parametrize("codes", ["RAS", "LPS", "PIL", "LIP"])
@pytest.mark.parametrize("affine", [AFFINE, OBLIQUE], ids=["straight", "oblique"])
def test_slices_are_sorted_along_their_normal(tmp_path, codes, affine):
    scan = read(
        write_dicom_series(tmp_path, *reoriented(phantom(), affine, codes), InstanceNumber=1)
    )
    array, found_affine = reoriented(scan.array[0], scan.grid.affine, "RAS")
    np.testing.assert_array_equal(array, phantom())
    np.testing.assert_allclose(found_affine, affine, atol=1e-3)
    assert (scan.modality, scan.channels) == ("MR", ("grey",))


def test_a_series_has_the_grid_that_itk_gives_it(tmp_path):
    scan = read(write_dicom_series(tmp_path / "s", phantom(), OBLIQUE))
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "s"))
    SimpleITK.WriteImage(image, tmp_path / "itk.nii")
    np.testing.assert_allclose(
        scan.grid.affine, nibabel.load(tmp_path / "itk.nii").affine, atol=1e-3
    )


@pytest.mark.parametrize(("dtype", "mirror"), [(np.uint16, 65535), (np.int16, -1)])
def test_monochrome1_is_inverted_once(tmp_path, dtype, mirror):
    stored = (mirror - phantom().astype(int)).astype(dtype)
    write_dicom_series(tmp_path, stored, PhotometricInterpretation="MONOCHROME1")
    np.testing.assert_array_equal(read(tmp_path).array[0], phantom())


def test_each_slice_has_its_own_slope_and_intercept(tmp_path):
    slices = dicom_slices(phantom(), Modality="CT")
    for index, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1 + index / 2, -100 * index
    save_slices(tmp_path, slices[::-1])
    scan, index = read(tmp_path), np.arange(10)
    np.testing.assert_allclose(scan.array[0], phantom() * (1 + index / 2) - 100 * index)
    assert scan.modality == "CT"


COMPRESSED = [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]


@pytest.mark.filterwarnings("ignore:End of file")  # pytest resets the reader's own filter
@pytest.mark.parametrize("syntax", COMPRESSED, ids=lambda syntax: syntax.keyword)
def test_compressed_pixels_are_read_whole_or_not_at_all(tmp_path, syntax, capfd):
    path, pixels = one_slice(tmp_path)
    transcode(path, syntax)
    np.testing.assert_array_equal(read(path).array[0], pixels)

    dataset = pydicom.dcmread(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ScanError, match="cut off"):
        read(path)
    dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData))[:-40]])
    dataset.save_as(path)
    with pytest.raises(ScanError, match="cut off"):
        read(path)
    assert capfd.readouterr().err == ""


def test_a_compressed_frame_must_be_the_size_in_the_header(tmp_path):
    path, _ = one_slice(tmp_path)
    transcode(path, uid.JPEGLosslessSV1)
    dataset = pydicom.dcmread(path)
    dataset.Rows = 20
    dataset.save_as(path)
    with pytest.raises(ScanError, match="not the size in its header"):
        read(path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian])
def test_big_endian_and_deflated(tmp_path, syntax):
    slices = dicom_slices(phantom())
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
        if not syntax.is_little_endian:
            dataset.PixelData = np.frombuffer(dataset.PixelData, "<i2").astype(">i2").tobytes()
    save_slices(tmp_path, slices)
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan.array[0], phantom())
    assert ".seg.dcm" in encode_mask(scan.array[0] >= BRIGHT, scan.grid, {1: "tumour"})


@pytest.mark.parametrize("implicit", [True, False])
def test_no_extension_and_no_preamble(tmp_path, implicit):
    for index, dataset in enumerate(dicom_slices(phantom())):
        del dataset.file_meta
        dataset.save_as(tmp_path / f"1.2.840.{index}", implicit_vr=implicit, little_endian=True)
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan.array[0], phantom())
    assert ".seg.dcm" in encode_mask(scan.array[0] >= BRIGHT, scan.grid, {1: "tumour"})


def test_enhanced_multi_frame_takes_its_geometry_from_functional_groups(tmp_path):
    scan = read(write_enhanced_dicom(tmp_path / "e.dcm", phantom(), OBLIQUE))
    np.testing.assert_array_equal(scan.array[0], phantom())
    np.testing.assert_allclose(scan.grid.affine, OBLIQUE, atol=1e-4)


def test_several_series_and_a_localiser_stay_apart(tmp_path):
    first = dicom_slices(phantom(), SeriesDescription="AX T2")
    second = dicom_slices(phantom(), SeriesDescription="AX FLAIR", SeriesNumber=2)
    localiser = dicom_slices(*reoriented(phantom(), AFFINE, "PIL"))[0]
    localiser.SeriesInstanceUID = first[0].SeriesInstanceUID
    paths = save_slices(tmp_path, [*first, *second, localiser])

    sources = find_scans([tmp_path], tmp_path / "scratch").sources
    assert [read_scan(source).grid.shape for source in sources] == [(6, 8, 10)] * 2 + [(10, 8)]
    with pytest.raises(ScanError, match=r"3 scans.*AX T2.*AX FLAIR"):
        read(tmp_path)
    series = group_dicom_series(paths).series
    assert [(each.patient_id, each.sequence) for each in series[:2]] == [
        ("P007", "t2"),
        ("P007", "flair"),
    ]


def test_spacing_comes_from_positions_and_a_gap_is_named(tmp_path):
    paths = save_slices(tmp_path, dicom_slices(phantom(), SliceThickness=1.5))
    assert read(tmp_path).grid.spacing == (1, 2, 3)
    paths[4].unlink()
    with pytest.raises(ScanError, match="gap of 6 mm after slice 4 of 9, between 14 and 20 mm"):
        read(tmp_path)


@pytest.mark.parametrize("new_uids", [False, True])
def test_slices_exported_twice_are_left_out_and_noted(tmp_path, new_uids):
    slices = dicom_slices(phantom())
    copies = copy.deepcopy(slices[2:5])
    for dataset in copies if new_uids else ():
        dataset.SOPInstanceUID = uid.generate_uid()
    save_slices(tmp_path, copies + slices)
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan.array[0], phantom())
    assert scan.repairs == ("3 repeated slice(s) were left out.",)
    assert_lies_on_the_lesion(seg_of(scan))


@pytest.mark.parametrize("change", [{"PixelData": bytes(96)}, {"RescaleSlope": 2}])
def test_a_repeat_with_other_pixels_is_refused_by_name(tmp_path, change):
    slices = dicom_slices(phantom())
    (repeat := copy.deepcopy(slices[3])).update(change)
    save_slices(tmp_path, [*slices, repeat])
    with pytest.raises(ScanError, match=r"10\.dcm: it lies where 3\.dcm does but has other pixels"):
        read(tmp_path)


def test_gantry_tilt_is_resampled_and_the_mask_returns_to_the_slices(tmp_path):
    tilted = AFFINE.copy()
    tilted[1, 2] = 2
    scan = read(write_dicom_series(tmp_path / "tilted", phantom(), tilted))
    assert (scan.grid.shape, scan.grid.spacing) == ((6, 17, 10), pytest.approx((1, 2, 3)))
    assert "sheared" in scan.repairs[0]
    lesion = scan.array[0] >= BRIGHT
    expected = world_points(phantom() >= BRIGHT, tilted)
    np.testing.assert_allclose(world_points(lesion, scan.grid.affine), expected, atol=1e-3)
    for suffix, content in encode_mask(lesion, scan.grid, {1: "lesion"}).items():
        (tmp_path / f"mask{suffix}").write_bytes(content)
    for suffix in (".nii.gz", ".seg.dcm"):
        np.testing.assert_array_equal(read_mask(tmp_path / f"mask{suffix}", scan), lesion)


def test_a_cut_off_slice_is_named(tmp_path):
    path = save_slices(tmp_path, dicom_slices(phantom()))[9]
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ScanError, match=r"9\.dcm: .*cut off"):
        read(tmp_path)


@pytest.mark.parametrize("write", [write_dicom_series, write_enhanced_dicom])
@pytest.mark.parametrize("codes", ["RAS", "LPS", "PIL"])
def test_a_seg_from_shuffled_slices_lies_on_the_lesion(tmp_path, write, codes):
    scan = read(write(tmp_path / "scan", *reoriented(phantom(), AFFINE, codes)))
    mask = (scan.array[0] >= BRIGHT).astype(np.uint8) * 4
    files = encode_mask(mask, pickle.loads(pickle.dumps(scan.grid)), {1: "core", 4: "œdème"})
    assert list(files) == [".nii.gz", ".seg.dcm"]

    seg = highdicom.seg.segread(io.BytesIO(files[".seg.dcm"]))
    volume = seg.get_volume(combine_segments=True)
    np.testing.assert_allclose(world_points(volume.array == 2, volume.get_affine("RAS")), LESION)
    assert (seg.PatientID, seg.SegmentSequence[1].SegmentLabel) == ("P007", "œdème")
    assert seg.StudyInstanceUID == scan.grid.header.instances[0].StudyInstanceUID

    (tmp_path / "seg").write_bytes(files[".seg.dcm"])
    np.testing.assert_array_equal(read_mask(tmp_path / "seg", scan), mask // 2)
    as_nifti = read(write_nifti(tmp_path / "scan.nii", phantom()))
    np.testing.assert_array_equal(read_mask(tmp_path / "seg", as_nifti) > 0, phantom() >= BRIGHT)
    assert len(find_scans([tmp_path], tmp_path).masks) == 1


ANONYMISED = ["PatientID", "PatientName", "SliceThickness", "FrameOfReferenceUID", "Modality"]
UNPLACED = ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"]


@pytest.mark.parametrize("threshold", [BRIGHT, 9999], ids=["lesion", "empty"])
@pytest.mark.parametrize(
    ("count", "removed"), [(10, []), (10, ANONYMISED), (1, []), (1, ANONYMISED), (1, UNPLACED)]
)
def test_a_seg_is_written_for_any_source(tmp_path, threshold, count, removed, capfd):
    slices = dicom_slices(phantom(), SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jo")
    for dataset in slices:
        for keyword in removed:
            del dataset[keyword]
    save_slices(tmp_path / "scan", slices[:count])
    scan = read(tmp_path / "scan")
    mask = (scan.array[0] >= threshold).astype(np.uint8)
    files = encode_mask(mask, scan.grid, {1: "tumour"})
    assert list(files) == [".png" if count == 1 else ".nii.gz", ".seg.dcm"]
    (tmp_path / "seg").write_bytes(files[".seg.dcm"])
    np.testing.assert_array_equal(read_mask(tmp_path / "seg", scan), mask)
    assert pydicom.dcmread(tmp_path / "seg").PatientName == slices[0].get("PatientName", "")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("placed", [True, False])
def test_a_colour_screen_capture(tmp_path, placed):
    dataset = dicom_slices(phantom(), SOPClassUID=uid.SecondaryCaptureImageStorage)[0]
    colours = phantom((8, 6, 3)).astype(np.uint8)
    dataset.set_pixel_data(colours, "RGB", 8)
    for keyword in [] if placed else UNPLACED:
        del dataset[keyword]
    scan = read(save_slices(tmp_path, [dataset])[0])
    np.testing.assert_array_equal(scan.array, np.moveaxis(colours, -1, 0))
    mask = scan.array[0] > 99
    (tmp_path / "seg").write_bytes(encode_mask(mask, scan.grid, {1: "tumour"})[".seg.dcm"])
    np.testing.assert_array_equal(read_mask(tmp_path / "seg", scan), mask)


def test_frames_without_positions_are_a_volume_that_gets_no_seg(tmp_path):
    dataset = dicom_slices(phantom())[0]
    dataset.set_pixel_data(phantom().T.copy(), "MONOCHROME2", 16)
    scan = read(save_slices(tmp_path, [dataset])[0])
    np.testing.assert_array_equal(scan.array[0], phantom())
    assert (scan.grid.affine, scan.grid.spacing) == (None, (1, 2, 3))
    files, problem = encoded_mask(scan.array[0] >= BRIGHT, scan.grid, {1: "tumour"})
    assert list(files) == [".nii.gz"] and "no positions" in problem


@pytest.mark.parametrize("decimals", [4, 8])
def test_orientations_that_differ_in_the_last_digits_get_a_seg(tmp_path, decimals):
    slices, random = dicom_slices(phantom(), OBLIQUE), np.random.default_rng(0)
    for dataset in slices:
        jittered = dataset.ImageOrientationPatient + random.normal(0, 1e-6, 6)
        dataset.ImageOrientationPatient = jittered.round(decimals).tolist()
    save_slices(tmp_path / "scan", slices)
    scan = read(tmp_path / "scan")
    seg_of(scan).save_as(tmp_path / "seg")
    np.testing.assert_array_equal(read_mask(tmp_path / "seg", scan), phantom() >= BRIGHT)


def test_enhanced_mr_with_all_its_geometry_in_each_frame_gets_a_seg(tmp_path):
    dataset = pydicom.dcmread(path := write_enhanced_dicom(tmp_path / "e.dcm", phantom(), OBLIQUE))
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        groups.update(dataset.SharedFunctionalGroupsSequence[0])
    dataset.SharedFunctionalGroupsSequence = [pydicom.Dataset()]
    dataset.save_as(path)
    assert_lies_on_the_lesion(seg_of(read(path)), OBLIQUE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("keyword", "written", "expected"),
    [
        ("StudyTime", "10:10:10", "101010"),
        ("StudyTime", "25:61", ""),
        ("StudyDate", "2020-01-31", "20200131"),
        ("PatientBirthDate", "19700231", ""),
        ("PatientBirthDate", "unknown", ""),
        ("PatientName", "Doe\\Jo", "Doe Jo"),
        ("PatientSex", "female", ""),
        ("PatientAge", "42", None),
        ("AccessionNumber", "a" * 40, ""),
        ("StudyDescription", "Brain", "Brain"),
        ("SOPClassUID", "1.3.46.670589.11.0.0.12.1", uid.SegmentationStorage),
        ("SOPInstanceUID", "1.2.3", ANY),
        ("Modality", "mr", "SEG"),
    ],
)
def test_odd_tags_get_a_valid_seg(tmp_path, keyword, written, expected):
    with pydicom.config.disable_value_validation():
        save_slices(tmp_path, dicom_slices(phantom(), **{keyword: written}))
    seg = seg_of(read(tmp_path))
    assert_lies_on_the_lesion(seg)
    assert (str(seg[keyword].value or "") if keyword in seg else None) == expected
    assert seg.PatientID == "P007"


def test_large_labels_keep_their_values_in_every_file(tmp_path):
    labels = {100: "oedema", 1002: "core"}
    volume = read(write_dicom_series(tmp_path / "series", phantom()))
    for scan in (volume, read(one_slice(tmp_path / "slice")[0])):
        mask = np.choose(np.digitize(scan.array[0], [300, BRIGHT]), [0, 100, 1002]).astype("u2")
        for names, values in ((labels, mask), ({1002: "core"}, mask * (mask > 100))):
            (suffix, primary), (_, seg) = encode_mask(values, scan.grid, names).items()
            (tmp_path / f"mask{suffix}").write_bytes(primary)
            np.testing.assert_array_equal(read_mask(tmp_path / f"mask{suffix}", scan), values)
            last = pydicom.dcmread(io.BytesIO(seg)).SegmentSequence[-1]
            assert (last.SegmentLabel, last.SegmentDescription) == ("core", "Label value 1002")


def test_a_grid_holds_no_pixels(tmp_path):
    scan = read(write_dicom_series(tmp_path, phantom((200, 180, 3))))
    assert len(pickle.dumps(scan.grid)) < scan.array.nbytes / 10
