"""Headers with a data file beside them, and files that only stand for a scan."""

import gzip

import nibabel
import numpy as np
import pytest

from scans.scan_files import AFFINE, BRIGHT, phantom, read, write_itk, write_nifti
from tumorboard.errors import ScanError
from tumorboard.inference.inputs import only_scan
from tumorboard.scans import encode_mask, find_scans, read_mask, read_scan
from tumorboard.scans.companions import companions

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
VOXELS = phantom()
VOXELS[:2, 0, 0] = 8, 0  # as a DICOM file without a preamble starts
WRITERS = {
    "one.hdr": lambda path: nibabel.Nifti1Pair(VOXELS, AFFINE).to_filename(path),
    "two.hdr": lambda path: nibabel.Nifti2Pair(VOXELS, AFFINE).to_filename(path),
    "analyze.hdr": lambda path: nibabel.AnalyzeImage(VOXELS, AFFINE).to_filename(path),
    **dict.fromkeys(["a.mhd", "a.nhdr"], lambda path: write_itk(path, VOXELS)),
    **dict.fromkeys(["z.mhd", "z.nhdr"], lambda path: write_itk(path, VOXELS, compress=True)),
}


@pytest.fixture(params=WRITERS)
def pair(request, tmp_path):
    (folder := tmp_path / "in").mkdir()
    WRITERS[request.param](header := folder / request.param)
    (data,) = set(folder.iterdir()) - {header}
    return header, data


def test_a_pair_is_one_scan_whose_mask_lies_on_it(pair, tmp_path):
    header, data = pair
    assert companions(header) == [data]
    for paths in ([header.parent], [header], [data, header]):
        (source,) = find_scans(paths, tmp_path).sources
        np.testing.assert_array_equal((scan := read_scan(source)).array[0], VOXELS)
    assert scan.grid.spacing == (1, 2, 3)
    if header.stem == "analyze":
        assert scan.grid.affine is None
    else:
        np.testing.assert_allclose(scan.grid.affine, AFFINE, atol=1e-5)
    mask = VOXELS >= BRIGHT
    (tmp_path / "m.nii.gz").write_bytes(encode_mask(mask, scan.grid, {1: "tumour"})[".nii.gz"])
    np.testing.assert_array_equal(read_mask(tmp_path / "m.nii.gz", scan), mask)


def test_a_data_file_must_be_whole_and_beside_its_header(pair, tmp_path):
    header, data = pair
    outside = data.rename(tmp_path / data.name)
    with pytest.raises(ScanError, match="not beside it"):
        read(header)
    for content, cause in ((outside.read_bytes()[:-9], "cut off|bytes long"), (POINTER, "Git LFS")):
        data.write_bytes(content)
        with pytest.raises(ScanError, match=cause):
            read(header)
    data.unlink()
    data.symlink_to(outside)
    with pytest.raises(ScanError, match="outside its folder"):
        read(header)
    if header.suffix != ".hdr":
        header.write_text(header.read_text().replace(data.name, f"../{data.name}"))
        with pytest.raises(ScanError, match="outside its folder"):
            read(header)
    assert companions(header) == []


@pytest.mark.parametrize("name", ["a.nii.gz", "a.png", "a.dcm", "IM0001", "a.zip"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(POINTER)
    with pytest.raises(ScanError, match=f"{name}: it is a Git LFS pointer"):
        found = find_scans([tmp_path], tmp_path / ".scratch")
        read_scan(only_scan(found, name))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nii.gz.gz"])
def test_a_file_gzipped_twice_is_named(tmp_path, name):
    once = write_nifti(tmp_path / "once.nii.gz", phantom())
    once.rename(tmp_path / name).write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    with pytest.raises(ScanError, match="gzipped twice"):
        read(tmp_path)
