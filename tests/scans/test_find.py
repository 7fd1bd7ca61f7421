import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scans.scan_files import phantom, write_dicom_series, write_itk, write_nifti
from tumorboard.errors import ScanError
from tumorboard.scans import find_scans, list_files, read_scan, source_of, stem_of


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def find(*paths, **options):
    return find_scans([Path(path) for path in paths], Path("scratch"), **options)


def names(sources):
    return [source.name for source in sources]


def channels(found):
    return {source.name: [part.channel for part in source.parts] for source in found.sources}


def test_junk_is_counted_masks_are_set_aside_and_numbers_sort_as_numbers():
    junk = ["._a.png", "__MACOSX", ".DS_Store", "Thumbs.db", "README.md", "cvind.mat", "DICOMDIR"]
    masks = ["d/a_2_mask.tif", "d/b-seg.nii.gz", "d/masks/a.png"]
    touch(*(f"d/{name}" for name in junk), "d/labels.csv", "d/a_10.JPG", "d/a_2.tif", *masks)
    found = find("d")
    assert names(found.sources) == ["d/a_2.tif", "d/a_10.JPG"]
    assert names(found.masks) == masks
    assert (len(found.skipped), found.problems) == (len(junk) + 1, [])


def test_whatever_is_named_gets_an_answer_in_the_order_given():
    touch("z_mask.png", "nothing/labels.csv", "d/a.png")
    Path("notes.txt").write_text("not a scan")
    found = find("z_mask.png", "d", "notes.txt", "d/a.png", "missing.png", "nothing")
    assert names(found.sources) == ["z_mask.png", "notes.txt", "d/a.png"]
    assert [name for name, _ in found.problems] == ["missing.png", "nothing"]
    with pytest.raises(ScanError, match=r"^notes\.txt: it is not a scan"):
        read_scan(found.sources[1])
    with pytest.raises(ScanError, match=r"^d/a\.png: the file is empty"):
        read_scan(found.sources[2])


def test_links_are_followed_but_loops_are_not():
    touch("d/real/a.png", "elsewhere/b.png", "outside.png")
    Path("d/real/loop").symlink_to("..")
    Path("d/up").symlink_to("..")
    Path("d/alias").symlink_to("real")
    Path("d/linked").symlink_to("../elsewhere")
    assert list_files(Path("d")).files == [Path("d/linked/b.png"), Path("d/real/a.png")]


def test_sequence_files_are_grouped_in_folders_and_as_arguments():
    old = [f"d/Brats_1/Brats_1_{name}.nii.gz" for name in ("flair", "t1", "t1ce", "t2")]
    new = [f"d/BraTS-2-000-{name}.nii.gz" for name in ("t1c", "t1n", "t2f", "t2w")]
    touch(*old, *new, "d/bare/T1.nrrd", "d/bare/FLAIR.nrrd", "d/lone_t2.nii", "d/x_t1.png")
    all_four = ["t1", "t1ce", "t2", "flair"]
    assert channels(find("d")) == {
        "d/Brats_1": all_four,
        "d/BraTS-2-000": all_four,
        "d/bare": ["t1", "flair"],
        "d/lone_t2.nii": ["t2"],
        "d/x_t1.png": [None],
    }
    assert channels(find(*old)) == {"d/Brats_1": all_four}
    assert source_of(Path("upload"), "case_flair.nii.gz").parts[0].channel == "flair"


def test_four_digits_are_channels_only_where_they_do_not_count_cases():
    for number in ("0000", "0001"):
        touch(f"d/case_07_{number}.nii", f"d/patient_{number}.nii", f"d/p1_{number}.png")
    assert len(find("d").sources) == 5
    assert channels(find("d"))["d/case_07"] == ["0", "1"]
    assert channels(find("d", sequences=("0", "1")))["d/patient"] == ["0", "1"]


def test_a_zip_reads_as_its_folder():
    write_dicom_series(Path("inner/série [1]"), phantom())
    write_nifti(Path("outer/wrap/a + b.nii.gz"), phantom())
    shutil.make_archive("outer/wrap/inner", "zip", "inner")
    Path(shutil.make_archive("x", "zip", "outer")).rename("upload")
    sources = find("upload").sources
    assert sorted(names(sources)) == ["upload/wrap/a + b.nii.gz", "upload/wrap/inner.zip/série [1]"]
    assert all((read_scan(source).array == phantom()).all() for source in sources)


def test_series_with_the_same_title_get_distinct_names():
    for prefix in "ab":
        for path in list(write_dicom_series(Path(prefix), phantom()).iterdir()):
            Path("d").mkdir(exist_ok=True)
            path.rename(f"d/{prefix}{path.name}")
    assert names(find("d").sources) == ["d [series 1]", "d [series 1] (2)"]


def test_stems():
    assert [stem_of(name) for name in ("a.b.NII.GZ", "d/a.b.png", "IM1")] == ["a.b", "a.b", "IM1"]


def test_threads_read_alike():
    write_dicom_series(Path("d/series"), phantom())
    write_nifti(Path("d/a.nii.gz"), phantom())
    write_itk(Path("d/a.nrrd"), phantom(), compress=True)
    write_itk(Path("d/a.mha"), phantom(), compress=True)
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(read_scan, find("d").sources * 10))
    assert [(scan.array == phantom()).all() for scan in scans] == [True] * 40


def test_importing_loads_no_format_library():
    script = "import sys, tumorboard.scans; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"nibabel", "pydicom", "SimpleITK", "h5py", "scipy", "PIL", "torch", "ray"}
