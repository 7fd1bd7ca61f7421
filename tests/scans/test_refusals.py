"""Files that are cut off, point elsewhere, or expand past the limits."""

import gzip
import io
import json
import stat
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from scans.scan_files import (
    dicom_slices,
    phantom,
    picture,
    read,
    save_slices,
    write_cjdata,
    write_enhanced_dicom,
    write_itk,
    write_nifti,
)
from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import find_scans, limits, read_scan, source_of, unpack_zip


def write_picture(path):
    Image.fromarray(picture()).save(path)


WRITERS = {
    **dict.fromkeys(["a.png", "a.jpg", "a.bmp", "a.tif"], write_picture),
    "pages.tif": lambda path: tifffile.imwrite(path, phantom(), photometric="minisblack"),
    "a.nii": lambda path: write_nifti(path, phantom()),
    "a.nii.gz": lambda path: write_nifti(path, phantom()),
    **dict.fromkeys(["a.nrrd", "a.mha"], lambda path: write_itk(path, phantom())),
    **dict.fromkeys(["z.nrrd", "z.mha"], lambda path: write_itk(path, phantom(), compress=True)),
    "5.mat": lambda path: write_cjdata(path, picture(), picture() > 99, version="5"),
    "7.mat": lambda path: write_cjdata(path, picture(), picture() > 99),
    "a.dcm": lambda path: write_enhanced_dicom(path, phantom()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_refused_quietly_under_its_own_name(tmp_path, name, capfd):
    path = tmp_path / name
    WRITERS[name](path)
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 40, 25, dtype=int):
        path.write_bytes(content[:length])
        with pytest.raises(ScanError, match=r"^upload: .+\. [A-Z].+\.$") as refusal:
            read_scan(source_of(path, "upload"))
        assert str(tmp_path) not in str(refusal.value)
    assert capfd.readouterr().err == ""


def test_a_half_copied_jpeg_padded_with_zeros_is_refused(tmp_path):
    write_picture(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-60] + bytes(9999))
    with pytest.raises(ScanError, match="cut off"):
        read(path)


def nrrd_header(side, *lines):
    fields = ["NRRD0004", "type: uint8", "dimension: 3", f"sizes: {side} {side} {side}", *lines]
    return "\n".join([*fields, "", ""]).encode()


def mha_header(side, *lines):
    fields = ["NDims = 3", f"DimSize = {side} {side} {side}", "ElementType = MET_UCHAR", *lines]
    return "\n".join([*fields, ""]).encode()


def test_headers_that_name_another_file_are_refused(tmp_path):
    other = tmp_path / "other.raw"
    other.write_bytes(bytes(range(64)))
    for content in (
        nrrd_header(4, "encoding: raw", f"data file: {other}"),
        nrrd_header(4, "encoding: raw", f"DataFile: {other}"),
        mha_header(4, f"ElementDataFile = {other}"),
        mha_header(4, "Comment = ElementDataFile = LOCAL", f"ElementDataFile = {other}"),
    ):
        (tmp_path / "upload").write_bytes(content + bytes(64))
        with pytest.raises(ScanError, match="in another file"):
            read(tmp_path / "upload")


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_data_in_another_file_is_refused(tmp_path, kind):
    other = str(write_cjdata(tmp_path / "other.mat", picture(), picture() > 99))
    with h5py.File(tmp_path / "a.mat", "w") as file:
        if kind == "link":
            file["cjdata"] = h5py.ExternalLink(other, "cjdata")
        elif kind == "storage":
            file.create_dataset("cjdata/image", (8, 8), "u1", external=[(other, 0, 64)])
        else:
            layout = h5py.VirtualLayout((47, 33), "u1")
            layout[:] = h5py.VirtualSource(other, "cjdata/image", (47, 33))
            file.create_group("cjdata").create_virtual_dataset("image", layout)
    with pytest.raises(ScanError, match="link to data elsewhere"):
        read(tmp_path / "a.mat")


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("member", ["../out.png", "a/../../out.png", "..\\out.png", "{}/out.png"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, member):
    (tmp_path / "x.zip").write_bytes(zipped({"fine.png": b"", member.format(tmp_path): b""}))
    with pytest.raises(ScanError, match=r"^x\.zip: .* lies outside"):
        unpack_zip(tmp_path / "x.zip", tmp_path / "unpacked")
    assert not list(tmp_path.rglob("*.png"))


def test_zips_with_links_or_cut_off_are_problems(tmp_path):
    link = zipfile.ZipInfo("a.png")
    link.external_attr = stat.S_IFLNK << 16
    (tmp_path / "link.zip").write_bytes(zipped({link: b"other.png"}))
    (tmp_path / "cut.zip").write_bytes(zipped({"a.png": b"x"})[:-30])
    (_, cut), (_, linked) = find_scans([tmp_path], tmp_path / "scratch").problems
    assert "cut off" in cut
    assert "symbolic link" in linked


def test_nested_zips_share_one_allowance(tmp_path, monkeypatch):
    content = zipped({"a.png": b""})
    for _ in range(limits.MAX_ZIP_DEPTH):
        content = zipped({"inner.zip": content})
    (tmp_path / "x.zip").write_bytes(content)
    with pytest.raises(LimitError, match="nested"):
        unpack_zip(tmp_path / "x.zip", tmp_path / "deep")
    monkeypatch.setattr(limits, "MAX_ZIP_MEMBERS", 2)
    with pytest.raises(LimitError, match="limit of 2 files"):
        unpack_zip(tmp_path / "x.zip", tmp_path / "many")


def deflated_zeros(mebibytes, start=b""):
    """Raw deflate, made by repeating one block."""
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    head = deflater.compress(start) + deflater.flush(zlib.Z_FULL_FLUSH)
    block = deflater.compress(bytes(limits.MIB)) + deflater.flush(zlib.Z_FULL_FLUSH)
    return head + block * mebibytes + deflater.flush()


def write_oversized_files(folder):
    """Small files, named for the error that each should get."""
    files = {}
    gzip_start = gzip.compress(b"")[:10]
    for error, side, width in [("LimitError", 2000, 30000), ("ScanError", 700, 8000)]:
        header = nibabel.Nifti1Image(np.zeros((1, 1, 1), np.uint8), None).header
        header.set_data_shape((side,) * 3)
        files[f"{error}.nii"] = header.binaryblock + bytes(99)
        files[f"{error}.nii.gz"] = gzip.compress(files[f"{error}.nii"])
        files[f"{error}.nrrd"] = nrrd_header(side, "encoding: gzip") + gzip.compress(bytes(99))
        files[f"{error}.mha"] = mha_header(side, "ElementDataFile = LOCAL") + bytes(99)

        for suffix in ("png", "jpg", "bmp", "tif"):
            Image.fromarray(picture()).convert("RGB").save(folder / f"{error}.{suffix}")
            files[f"{error}.{suffix}"] = bytearray((folder / f"{error}.{suffix}").read_bytes())
        png, jpeg = files[f"{error}.png"], files[f"{error}.jpg"]
        struct.pack_into(">II", png, 16, width, width)
        struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
        struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, width, width)
        struct.pack_into("<II", files[f"{error}.bmp"], 18, width, width)
        del files[f"{error}.tif"]
        with tifffile.TiffFile(folder / f"{error}.tif", mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages[0].tags[tag].overwrite(width)

        claim = dicom_slices(phantom(), Rows=width, Columns=width, NumberOfFrames=5)
        save_slices(folder, claim[:1], f"{error}.dcm")
        with h5py.File(folder / f"{error}.mat", "w") as file:
            file.create_dataset("cjdata/image", (width, width), "i2", chunks=(99, 99))

    small = nibabel.Nifti1Image(phantom(), None).to_bytes()
    files["LimitError.long.nii.gz"] = gzip_start + deflated_zeros(3000, small)
    long_data = gzip_start + deflated_zeros(3000)
    files["LimitError.long.nrrd"] = nrrd_header(4, "encoding: gzip") + long_data
    element = b"\x78\x9c" + deflated_zeros(3000)
    v5_header = b"MATLAB 5.0".ljust(124) + b"\0\x01IM"
    files["LimitError.5.mat"] = v5_header + struct.pack("<II", 15, len(element)) + element
    syntax = uid.DeflatedExplicitVRLittleEndian.encode()
    meta = struct.pack("<HH2sH", 2, 0x10, b"UI", len(syntax)) + syntax
    files["LimitError.long.dcm"] = bytes(128) + b"DICM" + meta + deflated_zeros(3000, small)
    archive = files["LimitError.zip"] = bytearray(zipped({"a.nii": bytes(99)}))
    struct.pack_into("<I", archive, archive.index(b"PK\x01\x02") + 24, 3 * limits.GIB)
    for name, content in files.items():
        (folder / name).write_bytes(content)


READ_UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
import h5py, imagecodecs, psutil, scipy.io
from tumorboard import scans
from tumorboard.errors import ScanError

for each in scans.formats.FORMATS:
    each.module
cap = psutil.Process().memory_info().vms + 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
errors = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        if scans.is_zip(path):
            scans.unpack_zip(path, path.with_name("unpacked"))
        else:
            scans.read_scan(scans.source_of(path))
    except ScanError as error:
        errors[path.name] = [type(error).__name__, str(error)]
print(json.dumps(errors))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_files_are_refused_within_100_mb(tmp_path):
    write_oversized_files(tmp_path)
    expected = {path.name: path.name.split(".")[0] for path in tmp_path.iterdir()}
    command = [sys.executable, "-c", READ_UNDER_A_CAP, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    errors = json.loads(result.stdout)
    assert {name: kind for name, (kind, _) in errors.items()} == expected
    assert not [message for _, message in errors.values() if "not enough memory" in message]
