"""Edited manifests, damaged versions and failed deletions, in folders and on S3."""

import json
import os
import shutil

import pytest
from botocore.httpsession import URLLib3Session

import tumorboard
from support.s3 import client_for
from support.sandbox import RELEASED, copy_as, manifest_of
from tumorboard.bundles.bundle import Bundle, seal_of
from tumorboard.bundles.store import open_store
from tumorboard.errors import StorageError, TumorboardError
from tumorboard.reports.scores_text import print_versions
from tumorboard.reports.screen import Screen
from tumorboard.storage import Folder, open_storage
from tumorboard.storage.bucket import Bucket

FAMILIAR = "knowledge/classify.familiar.safetensors"
CONTRADICTING_EDITS = {
    "swapped classes": lambda m: m["panels"][0]["task"]["classes"].reverse(),
    "renamed class": lambda m: m["panels"][0]["task"].update(classes=["bright", "dark", "rim"]),
    "weights": lambda m: m["panels"][1]["routing"].update(weights=[0.5, 0.5]),
    "threshold": lambda m: m["panels"][1]["task"].update(threshold=0.9),
    "dropped task": lambda m: m["panels"].pop(),
    "dropped member": lambda m: m["panels"][0]["members"].pop(),
    "cascade": lambda m: m["panels"][1]["cascade"].update(first_wave=["other"]),
    "dropped checksum": lambda m: m["checksums"].pop(FAMILIAR),
}
OTHER_EDITS = {
    "score": lambda m: m["results"]["segment"][-1]["test"].update(dice_per_patient=1.0),
    "calibration": lambda m: m["panels"][1]["calibration"].update(slope=3),
    "no seal": lambda m: m.pop("seal"),
    "format 1": lambda m: m.update(format=1),
    "all of format 1": lambda m: [
        m.update(format=1),
        m["checksums"].pop("format"),
        *(m.pop(key) for key in m.keys() - manifest_of(RELEASED).keys()),
    ],
}


def edited(bundle, edit):
    edit(content := manifest_of(bundle))
    return json.dumps(content).encode()


def assert_refused(store, version, cause):
    for attempt in (store.promote, store.manifest, store.bundle):
        with pytest.raises(TumorboardError, match=f"{version}: the bundle is damaged: {cause}"):
            attempt(version)
    assert store.current() is None


@pytest.fixture
def moto(s3_servers, monkeypatch, tmp_path):
    for name, value in s3_servers("moto").items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{tmp_path.name}"


@pytest.fixture(params=["folder", "moto"])
def store(request, tmp_path):
    in_folder = request.param == "folder"
    return open_store(tmp_path / "store" if in_folder else request.getfixturevalue("moto"))


@pytest.mark.parametrize("edit", CONTRADICTING_EDITS | OTHER_EDITS)
def test_any_edit_of_a_sealed_manifest_is_refused(edit, tmp_path):
    bundle = copy_as(RELEASED, "v1", tmp_path)
    assert Bundle(bundle).manifest.format == 2
    content = edited(bundle, (CONTRADICTING_EDITS | OTHER_EDITS)[edit])
    (bundle / "manifest.json").write_bytes(content)
    assert_refused(open_store(tmp_path), "v1", "manifest.json was changed")


@pytest.mark.parametrize("edit", CONTRADICTING_EDITS)
def test_a_manifest_of_format_1_that_contradicts_itself_is_refused(edit, tmp_path):
    bundle = shutil.copytree(RELEASED, tmp_path / "v1")
    (bundle / "manifest.json").write_bytes(edited(bundle, CONTRADICTING_EDITS[edit]))
    assert_refused(open_store(tmp_path), "v1", "manifest.json was changed")


def test_on_s3_format_1_opens_and_a_sealed_bundle_cannot_pass_for_it(moto, tmp_path):
    store, bundle = open_store(moto), copy_as(RELEASED, "v1", tmp_path)
    (store.storage / "v1").upload({name: bundle / name for name in Folder(bundle).files()})
    store.storage.write("v1/manifest.json", edited(bundle, OTHER_EDITS["all of format 1"]))
    assert_refused(store, "v1", "manifest.json was changed")
    assert store.publish(Bundle(RELEASED)).manifest.format == 1
    assert tumorboard.load(moto).version == RELEASED.name


def test_a_seal_outlasts_reformatting_and_fields_that_are_added_later(tmp_path):
    content = manifest_of(bundle := copy_as(RELEASED, "v1", tmp_path))
    del content["timed_on"]  # as if it had been written before there was such a field
    (bundle / "manifest.json").write_text(
        json.dumps(content | {"seal": seal_of(content)}, indent=4)
    )
    assert Bundle(bundle).manifest.timed_on == ""


def test_the_list_shows_damage_without_downloading(store, tmp_path, capsys, monkeypatch):
    for version in ("whole", "missing", "cut", "lost"):
        store.publish(Bundle(copy_as(RELEASED, version, tmp_path)))
    (store.storage / "missing/members/wide").remove()
    store.storage.write("cut/members/wide/model.onnx", b"cut")
    (store.storage / "lost").remove()
    # On S3, this machine's cache still has whole copies.
    for version in ("missing", "cut"):
        with pytest.raises(TumorboardError, match="damaged: members/wide/model"):
            store.promote(version)
    monkeypatch.delattr(Bucket, "download")
    monkeypatch.delattr(Bundle, "_fault")
    print_versions(Screen(), store)
    cut, lost, missing, whole = capsys.readouterr().out.splitlines()
    assert "damaged: members/wide/model.onnx has the wrong size" in cut
    assert lost.startswith("* lost") and "damaged: manifest.json is missing" in lost
    assert "damaged: members/wide/model.onnx is missing" in missing
    assert "accuracy 1.0000" in whole and "damaged" not in whole


def test_single_files_are_deleted_and_a_missing_one_is_no_error(store):
    for name in ("a", "in/b", "in/c"):
        store.storage.write(name, b"")
    store.storage.delete(["a", "in/b", "never"])
    store.storage.delete([])
    assert list(store.storage.files()) == ["in/c"]


def test_a_file_that_cannot_be_deleted_is_an_error_and_the_rest_go(tmp_path, monkeypatch):
    place, unlink = Folder(tmp_path / "work"), os.unlink
    place.remove()
    for name in ("a", "locked", "z"):
        place.write(name, b"")

    def refusing(path, **options):  # permissions would not stop root
        if path == "locked":
            raise PermissionError(13, "Permission denied")
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refusing)
    with pytest.raises(StorageError, match=r"work/locked: cannot be deleted \(Permission denied"):
        place.remove()
    assert list(place.files()) == ["locked"]


def test_a_deletion_that_s3_refuses_in_its_reply_is_an_error(moto):
    place = open_storage(moto)
    for name in ("locked", "free"):
        place.write(name, b"")
    resource = f"arn:aws:s3:::{moto.removeprefix('s3://')}/locked"
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": resource}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [denial]})
    client_for(os.environ).put_bucket_policy(Bucket="tests", Policy=policy)
    try:
        with pytest.raises(StorageError, match=r"1 of 2 files cannot be deleted.*locked \(Access"):
            place.remove()
    finally:
        client_for(os.environ).delete_bucket_policy(Bucket="tests")
    assert list(place.files()) == ["locked"]


@pytest.mark.parametrize("setting", [None, "when_required"])
def test_the_aws_setting_decides_whether_checksums_are_sent(setting, s3, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_REQUEST_CHECKSUM_CALCULATION", raising=False)
    if setting:
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", setting)
    with_crc32, send = [], URLLib3Session.send

    def watching(session, request):
        if "crc32" in str(dict(request.headers)).lower():
            with_crc32.append(request.method)
        return send(session, request)

    monkeypatch.setattr(URLLib3Session, "send", watching)
    place, sizes = open_storage(s3), {"small": 10, "in-parts": 9_000_000}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
    place.upload({name: tmp_path / name for name in sizes})
    place.write("written", b"x")
    assert {name: one.size for name, one in place.files().items()} == sizes | {"written": 1}
    place.remove()
    assert not place.files()
    assert not with_crc32 if setting else with_crc32.count("PUT") == 4
