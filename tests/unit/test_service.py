"""The service's own parts in this process, with the released bundles of synthetic phantoms."""

import asyncio
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.testclient import TestClient

import tumorboard
from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import write_dicom_series, write_itk
from tumorboard.inference.members import Members
from tumorboard.serving import limits
from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
from tumorboard.serving.stages import WORK
from tumorboard.serving.upload_parser import UploadParser
from tumorboard.serving.versions import Model
from tumorboard.storage import Folder

RELEASED = Path(__file__).parents[1] / "released/format_1"


def client_of(kind):
    model = Model.at(Folder(next((RELEASED / kind / "store").glob("2*"))))
    service = Service(model, LocalEngine(model, cores=1), JobStore())
    asyncio.run(service.start())
    return TestClient(build_app(service, key=None))


@pytest.fixture(scope="module")
def volumes():
    return client_of("volumes")


def uploads(paths):
    return [("file", (path.name, path.read_bytes())) for path in sorted(paths)]


def test_a_jobs_result_expires():
    async def fetched(seconds):
        jobs = JobStore(seconds)
        return await jobs.job((await jobs.open_job())["id"])

    assert asyncio.run(fetched(60)) and asyncio.run(fetched(0)) is None


def test_a_scan_that_fails_in_a_batch_of_members_fails_alone(monkeypatch, caplog):
    client, run, first, patient = client_of("pictures"), Members.run, [], "Surname"

    def failing(members, wave, checkpoint):
        images = [image for own in wave.values() for image in own]
        first.append(images[0])
        if any(np.array_equal(one, first[0]) for one in images):
            raise ValueError(patient)
        return run(members, wave, checkpoint)

    monkeypatch.setitem(WORK, "members", failing)
    reply = client.post("/v1/batch", files=uploads((RELEASED / "pictures/scans").iterdir()))
    bad, *good = reply.json()["results"]
    assert bad == {"input": "bright.png", "cause": "The server failed on this scan (ValueError)."}
    assert [one["label"] for one in good] == ["dark", "ring"]
    assert "ValueError" in caplog.text and patient not in caplog.text


def test_series_are_named_in_the_query_and_a_failed_seg_leaves_the_mask(
    volumes, tmp_path, monkeypatch
):
    images = draw_study(100)[0]
    for number, image in enumerate(images.values(), 1):
        tags = {"StudyInstanceUID": "1.2", "SeriesNumber": number}
        write_dicom_series(tmp_path / str(number), image.astype(np.int16), AFFINE, **tags)
    files = uploads(tmp_path.glob("*/*"))
    series = {"series": [f"{number}={name}" for number, name in enumerate(images, 1)]}
    assert volumes.post("/v1/predict", files=files).status_code == 422
    assert volumes.post("/v1/predict?series=1=t3", files=files).status_code == 422
    whole = volumes.post("/v1/predict", files=files, params=series).json()
    assert "dicom_seg" in whole and "dicom_seg_problem" not in whole
    assert whole["input"] == "upload"
    outlined = volumes.post("/v1/predict", files=files, params=series | {"rtstruct": True}).json()
    assert outlined["rtstruct"]["format"] == "dicom" and "rtstruct" not in whole
    monkeypatch.setattr("tumorboard.scans.formats.dicom_seg.Segmentation", lambda **_: 1 / 0)
    reply = volumes.post("/v1/predict", files=files, params=series).json()
    assert reply["mask"] == whole["mask"] and "dicom_seg" not in reply
    assert "ZeroDivisionError" in reply["dicom_seg_problem"]


def test_headers_are_uploaded_with_their_data_files_but_not_two_of_one_name(volumes, tmp_path):
    for name, image in draw_study(100)[0].items():
        write_itk(tmp_path / f"a_{name}.mhd", image.astype(np.int16), AFFINE)
    files = uploads(tmp_path.iterdir())
    assert volumes.post("/v1/predict", files=files).json()["mask"]["format"] == "nifti"
    assert "sent twice" in volumes.post("/v1/batch", files=files * 2).json()["cause"]


def test_a_job_whose_gateway_or_store_has_ended_says_failed():
    async def run():
        store, later = JobStore(silent_seconds=0), JobStore()
        state = await store.open_job()
        for one in (store, later):
            assert json.loads(await one.job(state["id"]))["state"] == "failed"
            assert not await one.update_job(state | {"state": "done"})
        own = (await later.open_job())["id"]
        assert await later.delete_job(own)
        for name in (own, state["id"][1:], "guess", "00000000"):
            assert await later.job(name) is None

    asyncio.run(run())


def test_slices_are_pooled_by_folder_as_the_model_pools_them(volumes, tmp_path):
    bright, dark, ring = scans = sorted((RELEASED / "pictures/scans").iterdir())
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, path in {"a/1.png": bright, "a/2.png": ring, "b/1.png": dark}.items():
            archive.write(path, name)
    sent = {"c/1.png": dark, "d/1.png": bright, "c/2.png": ring, "all.zip": tmp_path / "all.zip"}
    files = [("file", (name, path.read_bytes())) for name, path in sent.items()]
    files += [*uploads(scans), ("file", ("empty.png", b""))]
    reply = client_of("pictures").post("/v1/batch?pool=true", files=files).json()
    pooled = {one["input"]: one for one in reply["pooled"]}
    wanted = {"all.zip/a": [bright, ring], "all.zip/b": [dark], "c": [dark, ring], "d": [bright]}
    model = tumorboard.load(RELEASED / "pictures/store")
    for folder, paths in (wanted | {"": scans}).items():
        one, expected = pooled.pop(folder), model.pool([*map(model.predict, paths)])
        assert (one["scans"], one["label"]) == (len(paths), expected.label)
        assert one["probabilities"] == pytest.approx(expected.probabilities)
    assert not pooled
    assert volumes.post("/v1/batch?pool=true", files=files).status_code == 400


async def trickle(parser):
    async def receive():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b"\n", "more_body": True}

    headers = [(b"content-type", b"multipart/form-data; boundary=x")]
    with parser.admitted() as admission, pytest.raises(HTTPException, match="slower than"):
        await admission.uploads(Request({"type": "http", "headers": headers}, receive))


def test_an_upload_that_keeps_trickling_is_ended(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_TO_START_AN_UPLOAD", 0.1)
    asyncio.run(asyncio.wait_for(trickle(UploadParser()), 120))


def test_a_slow_upload_loses_its_place_but_a_request_that_is_being_answered_does_not(monkeypatch):
    async def run():
        slow = asyncio.create_task(trickle(parser := UploadParser()))
        await asyncio.sleep(0)
        with parser.admitted(), pytest.raises(HTTPException, match="busy"):
            await asyncio.wait_for(slow, 120)
            parser.admitted().__enter__()

    monkeypatch.setattr(limits, "MAX_REQUESTS", 1)
    monkeypatch.setattr(limits, "SECONDS_TO_START_AN_UPLOAD", 1000)
    monkeypatch.setattr(limits, "SECONDS_TO_WAIT_FOR_BYTES", 1000)
    monkeypatch.setattr(limits, "SECONDS_BEHIND_TO_LOSE_A_PLACE", -1)
    asyncio.run(run())
