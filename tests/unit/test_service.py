"""The service's own parts in this process, with the released bundles of synthetic phantoms."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import write_dicom_series, write_itk
from tumorboard.inference.members import Member
from tumorboard.serving.engine import LocalEngine
from tumorboard.serving.job_store import JobStore
from tumorboard.serving.routes import build_app
from tumorboard.serving.service import Service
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
        await jobs.open_job({"id": "a"})
        return await jobs.job("a")

    assert asyncio.run(fetched(60)) and asyncio.run(fetched(0)) is None


def test_a_scan_that_fails_in_a_batch_of_members_fails_alone(monkeypatch, caplog):
    client, run, first, patient = client_of("pictures"), Member.__call__, [], "Surname"

    def failing(member, images):
        first.append(images[0])
        if any(np.array_equal(one, first[0]) for one in images):
            raise ValueError(patient)
        return run(member, images)

    monkeypatch.setattr(Member, "__call__", failing)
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
    monkeypatch.setattr("highdicom.seg.Segmentation", lambda **_: 1 / 0)
    reply = volumes.post("/v1/predict", files=files, params=series).json()
    assert reply["mask"] == whole["mask"] and "dicom_seg" not in reply
    assert "ZeroDivisionError" in reply["dicom_seg_problem"]


def test_headers_are_uploaded_with_their_data_files_but_not_two_of_one_name(volumes, tmp_path):
    for name, image in draw_study(100)[0].items():
        write_itk(tmp_path / f"a_{name}.mhd", image.astype(np.int16), AFFINE)
    files = uploads(tmp_path.iterdir())
    assert volumes.post("/v1/predict", files=files).json()["mask"]["format"] == "nifti"
    assert "sent twice" in volumes.post("/v1/batch", files=files * 2).json()["cause"]
