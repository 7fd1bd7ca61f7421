"""What the page is given, and saves for training, reads back as the scan that was sent."""

import gzip

import nibabel
import numpy as np
import pytest
import tifffile

from scans.scan_files import phantom, picture, read, write_dicom_series, write_itk, write_nifti
from tumorboard.scans.geometry import align
from tumorboard.serving.view import view_of


def tiff(folder, pixels):
    tifffile.imwrite(folder / "a.tif", pixels, photometric="rgb" if pixels.ndim == 3 else None)
    return folder / "a.tif"


def dicom(folder, array):
    write_dicom_series(folder / "series", array.astype(np.int16), PatientName="Surname")
    return folder / "series"


def unplaced(folder, array):
    image = nibabel.Nifti1Image(array, None)
    image.header.set_zooms((1, 2, 3))
    nibabel.save(image, folder / "a.nii")
    return folder / "a.nii"


WRITERS = {
    "16 bits": lambda folder: tiff(folder, picture().astype(np.uint16) * 200),
    "fractions": lambda folder: tiff(folder, picture().astype(np.float32) / 7 - 3),
    "colour": lambda folder: tiff(folder, (picture()[..., None] // [1, 2, 3]).astype(np.uint8)),
    "one DICOM slice": lambda folder: dicom(folder, phantom()[..., 4:5]),
    "DICOM series": lambda folder: dicom(folder, phantom()),
    "32 bits": lambda folder: write_nifti(folder / "a.nii", phantom().astype(np.int32) - 9),
    "no orientation": lambda folder: unplaced(folder, phantom().astype(np.int16)),
    "NRRD": lambda folder: write_itk(folder / "a.nrrd", phantom().astype(np.int16)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_no_voxel_moves_or_changes_and_no_name_is_carried(kind, tmp_path):
    scan = read(WRITERS[kind](tmp_path))
    view = view_of(scan)
    suffix, content = view.picture or (".nii.gz", view.channels[0].nifti)
    (saved := tmp_path / f"saved{suffix}").write_bytes(content)
    again = read(saved)
    assert np.array_equal(align(again.array, again.grid, scan.grid, "it"), scan.array)
    assert (again.grid.affine is None) == (scan.grid.affine is None)
    assert again.channels == scan.channels
    assert sorted(again.grid.spacing or ()) == pytest.approx(sorted(scan.grid.spacing or ()))
    for channel, values in zip(view.channels, scan.array, strict=True):
        assert b"Surname" not in gzip.decompress(channel.nifti)
        assert values.min() <= channel.window[0] < channel.window[1] <= values.max()
