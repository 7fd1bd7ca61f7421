import base64
import http.client
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests

import tumorboard
from support.sandbox import Sandbox, assert_listening_on_loopback_only, still_running, wait_for
from tumorboard.serving.gateway import MAX_UPLOAD_BYTES

KEY = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("service"))
    command = ("serve", trained.store, "--port", 0, "--replicas", "preprocess=2")
    with box.started(*command, until=r"Serving at (\S+)\. ", TUMORBOARD_API_KEY="open-sesame") as (
        process,
        match,
    ):
        family = psutil.Process(process.pid).children(recursive=True)
        yield SimpleNamespace(url=match[1], box=box, process=process, family=family)
        process.terminate()
        assert process.wait(60) == 130
        assert process.output().splitlines()[1:] == ["Stopped."]
        wait_for(lambda: not still_running(family), seconds=10)


def post(service, name, content, headers=KEY):
    url = f"{service.url}/v1/predict"
    return requests.post(url, files={"file": (name, content)}, headers=headers, timeout=60)


def test_each_stage_is_a_deployment_that_scales_by_itself(service, trained):
    panels = tumorboard.load(trained.store).panels
    members = sum(weight > 0 for panel in panels for weight in panel.routing.weights)
    assert requests.get(f"{service.url}/healthz", timeout=30).status_code == 200
    titles = [" ".join(process.cmdline()) for process in still_running(service.family)]
    for stage, copies in {"preprocess": 2, "member-": members, "router": 1, "fusion": 1}.items():
        assert sum(f"ServeReplica:tumorboard:{stage}" in title for title in titles) == copies


def test_the_service_and_its_ray_listen_on_loopback_only(service):
    assert_listening_on_loopback_only(service.family)


def test_answers_match_predict_while_bad_files_among_them_are_refused(service, trained):
    paths = sorted((trained.data / "images").iterdir())[::8]
    whole = paths[0].read_bytes()
    uploads = [(path.name, path.read_bytes()) for path in paths]
    uploads[3:3] = [("notes.txt", b"plain text"), ("half.png", whole[: len(whole) // 2])]
    with ThreadPoolExecutor(len(uploads)) as clients:
        responses = list(clients.map(lambda upload: post(service, *upload), uploads))

    for name, refused in (("notes.txt", responses.pop(3)), ("half.png", responses.pop(3))):
        assert refused.status_code == 422
        assert refused.json()["cause"].startswith(f"{name}: ")
    model = tumorboard.load(trained.store)
    for path, response in zip(paths, responses, strict=True):
        reply, expected = response.json(), model.predict(path)
        assert (reply["version"], reply["label"]) == (expected.version, expected.label)
        assert reply["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
        assert reply["members"] == pytest.approx(expected.members)
        assert base64.b64decode(reply["mask"]["base64"]) == expected.mask_files()[".png"]


def test_wrong_requests_get_json_with_a_cause(service):
    url = f"{service.url}/v1/predict"
    broken = KEY | {"Content-Type": "multipart/form-data; boundary=x"}
    for status, response in [
        (400, requests.post(url, data={"file": "scan.png"}, headers=KEY, timeout=30)),
        (400, requests.post(url, data=b"no parts here", headers=broken, timeout=30)),
        (401, post(service, "a.png", b"", headers={"Authorization": "Bearer guess"})),
        (404, requests.get(f"{service.url}/predict", timeout=30)),
        (405, requests.get(url, timeout=30)),
        (422, post(service, "../../empty.png", b"")),
    ]:
        assert response.status_code == status
        assert response.json()["cause"] and "/scratch/" not in response.text


def test_an_upload_past_the_limit_is_refused_before_it_is_read(service):
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=30)
    connection.request("POST", "/v1/predict", b"", KEY | {"Content-Length": MAX_UPLOAD_BYTES + 1})
    assert connection.getresponse().status == 413


def test_file_names_reach_no_log_and_uploads_are_not_kept(service, trained):
    scan = next((trained.data / "images").iterdir()).read_bytes()
    assert post(service, "Surname-Secret.png", scan).status_code == 200
    assert post(service, "Surname-Secret.png", scan[:99]).status_code == 422
    logs = list(Path(service.family[0].environ()["HOME"]).glob("session_latest/logs/**/*.*"))
    assert any("replica" in log.name for log in logs)
    assert not [log for log in logs if log.is_file() and b"Surname" in log.read_bytes()]
    assert "Surname" not in service.process.output()
    assert service.box.scratch_files() == []
    assert service.box.outside_calls() == ""


def test_it_does_not_start_on_a_taken_port_or_in_the_open_without_a_key(service, trained, sandbox):
    port = service.url.rpartition(":")[2]
    taken = sandbox.run("serve", trained.store, "--port", port, succeeds=False)
    assert "Choose another" in taken.stderr
    exposed = sandbox.run("serve", trained.store, "--host=0.0.0.0", "--port=0", succeeds=False)
    assert "TUMORBOARD_API_KEY" in exposed.stderr
