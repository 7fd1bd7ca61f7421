"""What a notebook holds gives the answer that its file would."""

import io

import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from scans.scan_files import AFFINE, dicom_slices, phantom, read, save_slices, write_nifti
from support.sandbox import PICTURES
from tumorboard import TumorboardError
from tumorboard.folders import cache_folder
from tumorboard.inference.inputs import read_input
from tumorboard.scans.in_memory import Geometry

RING = PICTURES / "scans/ring.png"
PIXELS = np.array(Image.open(RING))[:, 3:]


def held(item, **geometry):
    return read_input(item, (), None, Geometry(**geometry))


def assert_same_answer(one, other):
    assert one.mask.any() and np.array_equal(one.mask, other.mask)
    assert (one.probabilities, one.lesions) == (other.probabilities, other.lesions)
    assert one.review_reasons == other.review_reasons


def assert_same_scan(one, other):
    assert np.array_equal(one.array, other.array) and one.channels == other.channels
    assert one.grid.spacing == (other.grid.spacing and pytest.approx(other.grid.spacing))
    assert (one.grid.affine is None) == (other.grid.affine is None)
    assert one.grid.affine is None or np.allclose(one.grid.affine, other.grid.affine, atol=1e-4)


@pytest.mark.parametrize(
    "hold",
    [
        lambda file: file.read_bytes(),
        lambda file: io.BytesIO(file.read_bytes()),
        Image.open,
        lambda file: Image.open(file).convert("RGBA"),
        lambda file: np.array(Image.open(file)),
        lambda file: np.array(Image.open(file).convert("RGB")),
        lambda file: np.array(Image.open(file), order="F").astype(">i8"),
        SimpleITK.ReadImage,
    ],
)
def test_a_picture_in_memory_gives_its_file_s_answer(picture_model, tmp_path, hold):
    Image.fromarray(PIXELS).save(file := tmp_path / "scan.png")
    answer = picture_model.predict(hold(file))
    assert_same_answer(answer, picture_model.predict(file))
    assert answer.input == "scan"
    assert not [one for one in (cache_folder() / "scratch").rglob("*") if one.is_file()]


def test_a_picture_s_spacing_gives_its_area(picture_model):
    (measures,) = picture_model.predict(PIXELS, spacing=(0.5, 0.6)).lesions.values()
    assert measures["area_mm2"] == pytest.approx(0.3 * measures["voxels"]) != 0


@pytest.mark.parametrize("kind", ["arrays", "nibabel", "itk", "bytes", "paths", "list"])
def test_a_study_in_memory_gives_its_files_answer(volume_model, study, kind):
    hold = {
        "arrays": lambda file: nibabel.load(file).get_fdata(),
        "itk": SimpleITK.ReadImage,
        "bytes": lambda file: file.read_bytes(),
        "paths": str,
    }.get(kind, nibabel.load)
    spelled = {"t1": "T1w", "t1ce": "T1c", "t2": "t2", "flair": "FLAIR"}
    images = {spelled[name]: hold(file) for name, file in study.items()}
    geometry = {"affine": nibabel.load(study["t1"]).affine} if kind == "arrays" else {}
    answer = volume_model.predict([*images.values()] if kind == "list" else images, **geometry)
    assert_same_answer(answer, volume_model.predict(study.values()))
    assert str(cache_folder()) not in f"{answer.input} {answer.chosen_series} {answer.repairs}"


@given(
    st.sampled_from(["u1", "i2", ">u2", "i4", "i8", "f2", "f4", "f8"]),
    st.permutations(range(3)),
    st.tuples(*[st.floats(0.25, 8)] * 3),
)
def test_an_array_keeps_its_values_axes_and_spacing(dtype, axes, spacing):
    array = (phantom() % 200).astype(dtype).transpose(axes)
    scan = held(array, spacing=spacing)
    assert np.array_equal(scan.array[0], array)
    assert scan.grid.spacing == pytest.approx(spacing) and scan.grid.affine is None


def test_a_nibabel_image_keeps_its_scaling_units_and_lack_of_a_position(tmp_path):
    scaled = nibabel.Nifti1Image(phantom(), AFFINE)
    scaled.header.set_slope_inter(0.37, -11)
    in_metres = nibabel.Nifti2Image(phantom(), np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    in_metres.header.set_xyzt_units("meter")
    images = {
        "scaled.nii.gz": scaled,
        "metres.nii": in_metres,
        "nowhere.nii": nibabel.Nifti1Image(phantom(), None),
        "analyze.hdr": nibabel.AnalyzeImage(phantom().astype("i2"), np.diag([2, 3, 4, 1])),
        "named_t2.nii.gz": nibabel.Nifti1Image(phantom(), AFFINE),
    }
    for name, image in images.items():
        nibabel.save(image, tmp_path / name)
        assert_same_scan(held(nibabel.load(tmp_path / name)), read(tmp_path / name))


def test_what_was_changed_in_memory_counts(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "scan.nii", phantom()))
    image.set_sform(moved := np.diag([2.0, 3, 4, 1]))
    assert np.array_equal(held(image).grid.affine, moved)


def test_a_simpleitk_volume_and_dicom_bytes_keep_their_place(tmp_path):
    file = write_nifti(tmp_path / "scan.nii", phantom())
    assert_same_scan(held(SimpleITK.ReadImage(file)), read(file))
    slices = save_slices(tmp_path / "series", dicom_slices(phantom()))
    assert_same_scan(held([one.read_bytes() for one in slices]), read(tmp_path / "series"))


@pytest.mark.parametrize("mode", ["L", "P", "LA", "1", "I;16", "RGB"])
def test_a_pil_image_is_turned_upright_and_decoded_as_its_file_is(tmp_path, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).convert(mode).save(file := tmp_path / "scan.png", exif=exif)
    assert_same_scan(held(Image.open(file)), read(file))


@pytest.mark.parametrize(
    ("item", "geometry", "message"),
    [
        (phantom(), {}, "scan: .* needs its `affine` or a `spacing`"),
        (phantom(), {"spacing": (1, 1)}, "needs its `affine`"),
        (PIXELS, {"spacing": (1, 1, 1)}, "one for each axis"),
        (phantom(), {"spacing": (1, 0, 1)}, "positive numbers"),
        (phantom(), {"spacing": "1 mm"}, "positive numbers"),
        (phantom(), {"affine": np.eye(3)}, "4 x 4"),
        (phantom(), {"affine": np.diag([1, 0, 1, 1])}, "no size or direction"),
        (phantom(), {"affine": AFFINE, "spacing": (1, 1, 1)}, "not both"),
        (nibabel.Nifti1Image(phantom(), AFFINE), {"spacing": (1, 1, 1)}, "are for arrays"),
        (RING, {"spacing": (1, 1)}, "are for arrays"),
        (PIXELS * 1j, {}, "real numbers"),
        (np.zeros((0, 5)), {}, "real numbers"),
        (np.zeros((9, 7)), {}, "^scan: it is blank"),
        (np.broadcast_to(np.uint8(1), (900, 900, 900)), {"affine": AFFINE}, "past the limit"),
        (b"", {}, "^scan: the file is empty"),
        (RING.read_bytes()[:200], {}, "^scan: .*cut off"),
        (Image.open(io.BytesIO(RING.read_bytes()[:200])), {}, "^scan: .*cut off"),
        (None, {}, "NoneType is not a scan"),
        ([], {}, "no scan in it"),
        ([PIXELS, PIXELS], {}, "holds 2 scans"),
        ({}, {}, "empty"),
        ({"flare": PIXELS}, {}, "Did you mean 'flair'"),
        ({"t1c": PIXELS, "t1ce": PIXELS}, {}, "given twice"),
        ({"t1": PIXELS, "t2": b"text"}, {}, "t2: it is not a scan in a known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_with_the_cause(item, geometry, message):
    with pytest.raises(TumorboardError, match=message) as refusal:
        held(item, **geometry)
    assert str(cache_folder()) not in str(refusal.value)


def test_predict_many_takes_paths_in_any_collection_and_no_images(picture_model):
    assert [one.input for one in picture_model.predict_many(np.array([str(RING)]))] == [str(RING)]
    with pytest.raises(TumorboardError, match="call `predict`"):
        list(picture_model.predict_many([PIXELS]))
