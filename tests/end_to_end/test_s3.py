import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tumorboard
from support.s3 import client_for, s3_server
from support.sandbox import PICTURES, RELEASED, copy_as, read_table
from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.store import open_store
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.errors import StorageError, TumorboardError
from tumorboard.storage import Folder, open_storage
from tumorboard.storage.bucket import Bucket
from tumorboard.storage.mirror import local_data


def upload(folder, url):
    open_storage(url).upload({name: folder / name for name in Folder(folder).files()})


def test_a_listing_goes_past_a_page_and_stops_at_the_prefix(s3):
    place = open_storage(s3)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: place.write(f"many/{number} é+.txt", b"x"), range(1003)))
    place.write("many-more/other", b"")
    assert len((place / "many").files()) == 1003 and "7 é+.txt" in (place / "many").files()
    (place / "many").remove()
    assert list(place.files()) == ["many-more/other"] and place.read("gone") is None


def test_runs_that_publish_at_once_all_survive(s3, tmp_path):
    store, versions = open_store(s3), ["v1", "v2", "v3"]
    bundles = [Bundle(copy_as(RELEASED, version, tmp_path)) for version in versions]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(store.publish, bundles))
    assert store.versions() == versions and store.current() in versions
    store.promote("v3")
    store.rollback()
    scan = PICTURES / "scans/ring.png"
    answer, expected = (tumorboard.load(one).predict(scan) for one in (s3, RELEASED.parent))
    assert (answer.version, answer.probabilities) == ("v2", expected.probabilities)
    assert tumorboard.load(f"{s3}/v1").version == "v1"


def test_a_bundle_damaged_in_the_bucket_is_not_promoted(s3, tmp_path):
    store = open_store(s3)
    store.publish(Bundle(copy_as(RELEASED, "v1", tmp_path)))
    next(copy_as(RELEASED, "v2", tmp_path).glob("members/*/model.onnx")).write_bytes(b"cut")
    upload(tmp_path / "v2", f"{s3}/v2")
    with pytest.raises(TumorboardError, match=f"{s3}/v2: the bundle is damaged"):
        store.promote("v2")
    assert store.current() == "v1"


def test_data_is_audited_as_on_disk_and_only_changes_are_downloaded_again(
    s3, tmp_path, monkeypatch
):
    data = write_phantoms(tmp_path / "scans", patients=6, slices=2)
    upload(data, f"{s3}/scans")
    open_storage(s3).upload({"all.zip": shutil.make_archive(tmp_path / "all", "zip", data)})
    for location in ("scans", "scans/", "scans/index.csv", "all.zip"):
        assert (
            tumorboard.audit(f"{s3}/{location}").fingerprint == tumorboard.audit(data).fingerprint
        )

    open_storage(s3).write("scans/index.csv", b"changed")
    key = f"{s3.removeprefix('s3://tests/')}/scans/images/phantom-000-0.png"
    client_for(os.environ).delete_object(Bucket="tests", Key=key)
    fetched, download = [], Bucket.download
    monkeypatch.setattr(
        Bucket, "download", lambda *given: fetched.extend(given[1]) or download(*given)
    )
    with local_data(f"{s3}/scans") as copy:
        assert fetched == ["index.csv"] and (copy / "index.csv").read_bytes() == b"changed"
        assert len(list(copy.glob("images/*"))) == 11

    monkeypatch.setenv("TUMORBOARD_CACHE_GB", "0.00001")
    with pytest.raises(StorageError, match="past the cache's limit"):
        tumorboard.audit(f"{s3}/scans")


def test_predict_reads_and_writes_a_prefix_and_gives_a_bad_file_its_row(s3, sandbox):
    data = write_phantoms(sandbox.folder / "scans", patients=10, slices=2)
    upload(data / "images", f"{s3}/in")
    open_storage(s3).write("in/cut.png", b"\x89PNG")
    settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    sandbox.run("predict", RELEASED.parent, f"{s3}/in", "--out", f"{s3}/out", **settings)
    out = open_storage(f"{s3}/out")
    (sandbox.folder / "table.csv").write_bytes(out.read("predictions.csv"))
    bad, *good = read_table(sandbox.folder / "table.csv")
    assert bad["input"] == f"{s3}/in/cut.png" and bad["status"].startswith(f"{s3}/in/cut.png: ")
    assert set(out.files()) == {"predictions.csv", "lesions.csv", *(row["mask"] for row in good)}
    assert len(good) == 20 and sandbox.outside_calls() == ""


def test_a_bucket_that_is_not_there_is_refused_before_any_work(s3_servers, sandbox):
    arguments = ("--data", "phantoms", "--store", "s3://no-such-bucket/store")
    done = sandbox.run("train", *arguments, succeeds=False, **s3_servers("moto"))
    assert "s3://no-such-bucket/store" in done.stderr and done.stdout == ""


def test_s3_going_down_in_a_publication_leaves_the_old_version(tmp_path, monkeypatch):
    with s3_server("moto", tmp_path) as (settings, _):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        store, send = open_store("s3://tests/store"), Bucket.upload
        store.publish(Bundle(copy_as(RELEASED, "v1", tmp_path)))
        with monkeypatch.context() as outage, socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))

            def send_and_go_down(place, files):
                send(place, files)
                outage.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")

            outage.setattr(Bucket, "upload", send_and_go_down)
            with pytest.raises(StorageError, match="Could not connect"):
                store.publish(Bundle(copy_as(RELEASED, "v2", tmp_path)))
        assert (store.versions(), store.current()) == (["v1"], "v1")
        store.bundle().verify()


def test_a_disk_that_fills_in_a_publication_leaves_the_old_version(tmp_path):
    store = open_store(tmp_path / "store")
    store.publish(Bundle(copy_as(RELEASED, "v1", tmp_path)))
    copy_as(RELEASED, "v2", tmp_path)
    script = (
        "import resource, pathlib; from tumorboard.bundles.store import *;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000));"
        "open_store('store').publish(Bundle(pathlib.Path('v2')))"
    )
    done = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert b"File too large: 'store/v2/" in done.stderr
    assert sorted(path.name for path in (tmp_path / "store").iterdir()) == ["current", "v1"]
    store.bundle().verify()
