"""A model as one file."""

import gc
import os
import shutil
import zipfile

import numpy as np
import pytest

import tumorboard
from support.sandbox import PICTURES, RELEASED, copy_as
from tumorboard import TumorboardError
from tumorboard.bundles.model_file import MAX_FILES, MAX_MANIFEST_BYTES
from tumorboard.bundles.store import open_bundle, open_store
from tumorboard.folders import cache_folder

RING = PICTURES / "scans/ring.png"
NETWORK = next(RELEASED.glob("members/*/model.onnx")).relative_to(RELEASED).as_posix()


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.setenv("TUMORBOARD_HOME", str(tmp_path / "home"))
    version = copy_as(RELEASED, "sealed", tmp_path / "store")
    assert tumorboard.export_model(version, tmp_path / "model.tumorboard") == "sealed"
    shutil.rmtree(tmp_path / "store")
    return tmp_path / "model.tumorboard"


def rewritten(file, changes):
    with zipfile.ZipFile(file) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in (contents | changes(contents)).items():
            if content is not None:
                archive.writestr(name, content)


def test_it_answers_as_its_store_does(picture_model, exported, tmp_path):
    tumorboard.export_model(PICTURES / "store", tmp_path / "format 1")
    expected = picture_model.predict(RING)
    for file in (exported, tmp_path / "format 1"):
        answer = tumorboard.load(file, exact=True).predict(RING)
        assert answer.probabilities == expected.probabilities
        assert np.array_equal(answer.mask, expected.mask)


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_it_can_be_kept_on_s3(exported, s3):
    tumorboard.export_model(exported, f"{s3}/model.tumorboard")
    assert open_bundle(f"{s3}/model.tumorboard").manifest == open_bundle(exported).manifest
    with pytest.raises(TumorboardError, match="exists already"):
        tumorboard.export_model(exported, f"{s3}/model.tumorboard")


def test_exporting_replaces_nothing_and_passes_on_no_damage(exported, tmp_path):
    before = exported.read_bytes()
    for target in (exported, tmp_path):
        with pytest.raises(TumorboardError, match="exists already"):
            tumorboard.export_model(RELEASED, target)
    assert exported.read_bytes() == before
    (shutil.copytree(RELEASED, tmp_path / "copy") / NETWORK).write_bytes(b"x")
    with pytest.raises(TumorboardError, match="damaged"):
        tumorboard.export_model(tmp_path / "copy", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_damaged_copy_in_the_cache_is_unpacked_again(exported):
    (open_bundle(exported).folder / NETWORK).write_bytes(b"x")
    gc.collect()
    assert open_bundle(exported).file(NETWORK).read_bytes() == (RELEASED / NETWORK).read_bytes()


def test_a_file_that_changed_is_read_again_though_its_size_and_time_did_not(exported):
    open_bundle(exported)
    facts, content = exported.stat(), bytearray(exported.read_bytes())
    content[len(content) // 2] ^= 1
    exported.write_bytes(content)
    os.utime(exported, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    with pytest.raises(TumorboardError, match="damaged"):
        open_bundle(exported)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda _: {"report.html": b"other"}, "report.html does not match its checksum"),
        (lambda _: {NETWORK: None}, "model.onnx is missing"),
        (lambda old: {"manifest.json": old["manifest.json"].replace(b"ring", b"rung")}, "changed"),
        (lambda _: {"manifest.json": b"[" * 100_000}, "manifest.json cannot be read"),
        (lambda _: {"manifest.json": None}, "not a model"),
        (lambda _: {"../outside": b""}, "outside the zip's folder"),
        (lambda _: {"manifest.json": b" " * (MAX_MANIFEST_BYTES + 1)}, "limits"),
        (lambda _: dict.fromkeys(map(str, range(MAX_FILES)), b""), "limits"),
    ],
)
def test_a_changed_file_is_refused_by_its_name_and_leaves_nothing(exported, changes, message):
    rewritten(exported, changes)
    with pytest.raises(TumorboardError, match=f"^{exported}: .*{message}"):
        open_bundle(exported)
    assert [one.name for one in cache_folder().rglob("*") if one.is_file()] == [".lock"]


def test_other_files_are_told_apart(exported):
    with pytest.raises(TumorboardError, match="not a model"):
        open_bundle(RING)
    with pytest.raises(TumorboardError, match="Give a store"):
        open_store(exported)
    exported.write_bytes(exported.read_bytes()[:-1000])
    with pytest.raises(TumorboardError, match="cut off"):
        open_bundle(exported)
