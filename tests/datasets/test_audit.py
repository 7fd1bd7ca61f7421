import io
import json
import shutil

import numpy as np
import pytest
from pydantic import ValidationError
from rich.console import Console

from datasets.dataset_files import (
    VOLUME,
    add_masks,
    add_scans,
    anatomy,
    audit,
    blocks,
    problem_kinds,
    save,
)
from scans.scan_files import AFFINE, reoriented, write_nifti
from tumorboard.datasets.audit import audit_data
from tumorboard.datasets.options import DataOptions, SplitOptions
from tumorboard.errors import TumorboardError
from tumorboard.reports.audit_text import print_audit


def printed(found, brief=False):
    console = Console(file=io.StringIO(), width=200)
    print_audit(found, console, brief)
    return console.file.getvalue()


def test_junk_is_skipped_and_counted(tmp_path):
    add_scans(tmp_path, "a/1.png", "b/1.png")
    junk = ["a/._1.png", "__MACOSX/a/1.png", ".DS_Store", "b/Thumbs.db", "README.md", "notes.txt"]
    for name in [*junk, "cvind.mat", "DICOMDIR"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("junk")
    found = audit(tmp_path)
    assert (found.classes, found.problems, found.skipped) == (("a", "b"), [], 8)


def test_every_fault_is_listed_in_one_pass(tmp_path):
    names = ["good", "empty", "half", "blank", "small"]
    add_scans(tmp_path, *(f"{name}.png" for name in [*names, "lone"]), "volume.nii")
    add_masks(tmp_path, *(f"{name}_mask.png" for name in [*names, "orphan"]), "volume_mask.nii")
    (tmp_path / "empty.png").write_bytes(b"")
    (tmp_path / "half.png").write_bytes((tmp_path / "half.png").read_bytes()[:900])
    save(tmp_path / "blank.png", blocks())
    save(tmp_path / "small_mask.png", blocks(1, shape=(20, 20)))
    found = audit(tmp_path)
    assert [c.case.name for c in found.cases] == ["good.png"]
    assert problem_kinds(found) == {
        "empty.png": "unreadable",
        "half.png": "unreadable",
        "blank.png": "blank",
        "small_mask.png": "bad_mask",
        "lone.png": "missing_mask",
        "orphan_mask.png": "missing_image",
        "volume.nii": "dimensions",
    }
    assert all(p.cause and p.fix and p.file not in p.cause for p in found.problems)
    assert found.skipped == 0


def test_a_zip_or_a_wrapping_folder_is_the_same_data(tmp_path):
    clean = tmp_path / "outer" / "my scans [v2]"
    add_scans(clean, "méningiome T1C+/a (1).png", "none/b.png")
    archive = shutil.make_archive(str(tmp_path / "scans"), "zip", tmp_path / "outer")
    audits = [audit(data) for data in (tmp_path / "outer", tmp_path / archive, clean)]
    assert audits[0].to_json() == audits[1].to_json() == audits[2].to_json()
    save(clean / "none/b.png", anatomy("other"))
    assert audit(clean).fingerprint != audits[0].fingerprint


def test_a_volume_is_measured_in_ras_order_however_it_is_stored(tmp_path):
    volume = np.zeros(VOLUME, np.uint8)
    volume[1:9, 2:12, 3:17] = np.maximum(anatomy(0, (8, 10, 14)), 1)
    write_nifti(tmp_path / "a/ras.nii", volume)
    write_nifti(tmp_path / "b/turned.nii", *reoriented(volume, AFFINE, "SLP"))
    found = audit(tmp_path)
    for case in found.cases:
        assert (case.shape, case.spacing, case.extent) == (VOLUME, (1, 2, 3), (8, 10, 14))
        assert case.intensity_range == (0, 255)
    assert found.groups == 1
    assert found.duplicates[0].exact


def test_json_and_progress(tmp_path):
    add_scans(tmp_path, "a/1.png", "b/1.png")
    calls = []
    found = audit_data(tmp_path, tmp_path / "scratch", progress=lambda *call: calls.append(call))
    expected = {"task": "classify", "cases": 2, "patients": None, "groups": 2, "problems": []}
    assert json.loads(json.dumps(found.to_json())).items() >= expected.items()
    assert calls == [(1, 2), (2, 2)]


def test_nothing_usable_gives_the_causes(tmp_path):
    with pytest.raises(TumorboardError, match="no such folder"):
        audit(tmp_path / "missing")
    with pytest.raises(TumorboardError, match="found no files"):
        audit(tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").touch()
    with pytest.raises(TumorboardError, match=r"1\.png: the file is empty"):
        audit(tmp_path)


def test_the_report_shows_names_as_they_are_and_caps_lists(tmp_path):
    add_scans(tmp_path, "[red]a/1.png", "b/1.png")
    for number in range(20):
        (tmp_path / f"b/[bold]{number}.png").touch()
    found = audit(tmp_path)
    full, brief = printed(found), printed(found, brief=True)
    assert "[red]a 1" in full
    assert "b/[bold]0.png: the file is empty" in full
    assert "and 5 more; `tumorboard audit DATA --json`" in full
    assert "not by patient" in brief
    assert len(brief.splitlines()) <= 12


def test_options_are_checked():
    with pytest.raises(ValidationError, match="brackets"):
        DataOptions(patient_pattern=r"P\d+")
    with pytest.raises(ValidationError, match="less than 1"):
        SplitOptions(validation=0.5, test=0.5)
