import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from scans.scan_files import (
    FLIP_LPS,
    dicom_slices,
    phantom,
    picture,
    read,
    save_slices,
    write_cjdata,
    write_itk,
    write_nifti,
)
from tumorboard.errors import ScanError
from tumorboard.scans import (
    Annotations,
    BlankScanError,
    encode_mask,
    measure_lesions,
    read_annotations,
    read_mask,
    read_scan,
    source_of,
)

LESION = picture() == 250


def save(path, array, mode=None, **options):
    Image.fromarray(array).convert(mode).save(path, **options)
    return path


@pytest.fixture
def scan(tmp_path):
    return read(save(tmp_path / "scan.png", picture()))


def test_all_16_bits_are_kept(tmp_path):
    deep = picture().astype(np.uint16) * 251 + 3
    as_rgb = np.dstack([deep] * 3)
    save(tmp_path / "grey.png", deep)
    (tmp_path / "rgb.png").write_bytes(imagecodecs.png_encode(as_rgb))
    tifffile.imwrite(tmp_path / "grey.tif", deep, byteorder=">")
    tifffile.imwrite(tmp_path / "rgb.tif", as_rgb, compression="lzw")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read(path).array, deep[None])


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_is_labels_in_a_mask_and_colours_in_a_scan(tmp_path, scan, suffix):
    image = Image.fromarray(LESION.astype(np.uint8) * 2)
    image.putpalette([0, 0, 0, 9, 9, 9, 200, 100, 50])
    image.save(path := tmp_path / f"palette.{suffix}")
    np.testing.assert_array_equal(read_mask(path, scan), LESION * 2)
    assert read(path).channels == ("red", "green", "blue")
    assert read(path).array[:, 2, 3].tolist() == [200, 100, 50]


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize(("value", "mode"), [(255, "1"), (255, "RGB"), (1, "L"), (0, "L")])
def test_masks_keep_their_own_values(tmp_path, scan, value, mode, suffix):
    path = save(tmp_path / f"mask.{suffix}", LESION * np.uint8(value), mode)
    np.testing.assert_array_equal(read_mask(path, scan), LESION * value)


def test_masks_in_colour_or_in_alpha(tmp_path, scan):
    red = save(tmp_path / "red.png", LESION[..., None] * np.uint8([255, 0, 0]))
    alpha = save(tmp_path / "alpha.png", LESION[..., None] * np.uint8([0, 0, 0, 255]))
    np.testing.assert_array_equal(read_mask(red, scan), LESION * 76)
    np.testing.assert_array_equal(read_mask(alpha, scan), LESION * 255)
    noise = np.random.default_rng(0).integers(0, 256, (33, 47, 3), np.uint8)
    with pytest.raises(ScanError, match="cannot be told apart"):
        read_mask(save(tmp_path / "noise.png", noise), scan)


def test_a_jpeg_mask_can_be_thresholded_at_half_range(tmp_path, scan):
    path = save(tmp_path / "mask.jpg", LESION * np.uint8(255), "RGB")
    np.testing.assert_array_equal(read_mask(path, scan) > 127, LESION)


def test_a_mask_of_another_size_is_refused(tmp_path, scan):
    with pytest.raises(ScanError, match=r"^m\.png: it is 47 x 33, but its scan is 33 x 47"):
        read_mask(save(tmp_path / "m.png", picture().T), scan)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_as_a_viewer_shows_it(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save(tmp_path / f"turned.{suffix}", picture(), exif=exif)
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    np.testing.assert_array_equal(read(path).array[0], shown)


def test_one_slice_is_the_same_array_in_every_format(tmp_path):
    columns_first = picture().T[..., None]
    for mode in ("L", "LA", "RGB", "RGBA", "P"):
        save(tmp_path / f"{mode}.png", picture(), mode)
    save(tmp_path / "png.JPG", picture(), format="PNG")
    save(tmp_path / "a.bmp", picture())
    save(tmp_path / "a.tif", picture())
    tifffile.imwrite(tmp_path / "white.tif", 255 - picture(), photometric="miniswhite")
    tifffile.imwrite(tmp_path / "planes.tif", np.stack([picture()] * 3), photometric="rgb")
    write_cjdata(tmp_path / "5.mat", picture(), LESION, version="5")
    write_cjdata(tmp_path / "7.mat", picture(), LESION)
    save_slices(tmp_path, dicom_slices(columns_first, FLIP_LPS))
    write_nifti(tmp_path / "a.nii", columns_first, FLIP_LPS)
    write_nifti(tmp_path / "ras.nii", columns_first[::-1, ::-1], np.eye(4))
    write_itk(tmp_path / "a.nrrd", columns_first, FLIP_LPS)
    for path in tmp_path.iterdir():
        scan = read(path)
        assert scan.channels == ("grey",), path.name
        np.testing.assert_array_equal(scan.array[0], picture(), path.name)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_cjdata(tmp_path, version):
    path = write_cjdata(tmp_path / "1.mat", picture(), LESION, 3, "0097481B", version)
    assert read_annotations(path) == Annotations("pituitary", "0097481B", has_mask=True)
    np.testing.assert_array_equal(read_mask(path, read(path)), LESION)


def test_a_multi_page_tiff_is_a_volume_measured_in_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "v.tif", phantom().T, photometric="minisblack")
    scan = read(tmp_path / "v.tif")
    np.testing.assert_array_equal(scan.array[0], phantom())
    mask = scan.array[0] >= 1000
    lesions = measure_lesions(mask, scan.grid)
    assert (lesions.voxels, lesions.volume_ml, lesions.longest_diameter_mm) == (24, None, None)
    (tmp_path / "m.nii.gz").write_bytes(encode_mask(mask, scan.grid, {1: "tumour"})[".nii.gz"])
    np.testing.assert_array_equal(read_mask(tmp_path / "m.nii.gz", scan), mask)


def test_imagej_calibration_and_channels(tmp_path):
    stack = np.stack([phantom().T, phantom().T + 1], axis=1)
    metadata = {"spacing": 3, "unit": "mm", "axes": "ZCYX"}
    tifffile.imwrite(tmp_path / "v.tif", stack, imagej=True, resolution=(1, 0.5), metadata=metadata)
    scan = read(tmp_path / "v.tif")
    assert (scan.channels, scan.grid.spacing) == (("0", "1"), (1, 2, 3))
    np.testing.assert_array_equal(scan.array[1], phantom() + 1)


@pytest.mark.parametrize(
    ("labels", "value", "written"),
    [
        ({1: "a"}, 1, 255),
        ({0: "none", 1: "a"}, 1, 255),
        ({1: "a", 2: "b"}, 2, 2),
        ({1: "a", 300: "b"}, 300, 300),
    ],
)
def test_a_33_by_47_image_gets_a_33_by_47_mask(scan, labels, value, written):
    files = encode_mask(LESION * np.uint16(value), scan.grid, labels)
    assert list(files) == [".png"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(files[".png"])), LESION * written)


def test_a_blank_picture_is_refused_unless_allowed(tmp_path):
    source = source_of(save(tmp_path / "x.png", np.full((5, 7), 9, np.uint8)), "upload")
    with pytest.raises(BlankScanError, match=r"^upload: it is blank"):
        read_scan(source)
    assert read_scan(source, allow_blank=True).grid.shape == (5, 7)
