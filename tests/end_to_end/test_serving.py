"""Each test runs on both forms of the service, unless it is about one."""

import base64
import http.client
import json
import re
import select
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest
import requests

import tumorboard
from support.sandbox import (
    PICTURES,
    RELEASED,
    Sandbox,
    assert_listening_on_loopback_only,
    copy_as,
    manifest_of,
    still_running,
    wait_for,
)
from tumorboard.bundles.store import open_store
from tumorboard.serving.limits import MAX_REQUESTS, MAX_UPLOAD_BYTES

KEY = {"Authorization": "Bearer open-sesame"}
# Naming the gateway puts Serve's proxy in front of it, as on a cluster.
FORMS = {"single": [], "graph": ["--replicas", "preprocess=2", "--replicas", "gateway=1"]}
FAST_START = b"--x\r\nContent-Disposition: form-data; name=pad\r\n\r\n" + bytes(2**18) + b"\r\n"


@pytest.fixture(scope="module", params=FORMS)
def service(request, trained, tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("service"))
    store = shutil.copytree(trained.store, box.folder / "store")
    command = ("serve", store, "--port", 0, "--grace", 120, *FORMS[request.param])
    started = box.started(*command, until=r"Serving at (\S+)\. ", TUMORBOARD_API_KEY="open-sesame")
    with started as (process, match):

        def family():
            return psutil.Process(process.pid).children(recursive=True)

        scans = sorted((trained.data / "images").iterdir())[::8]
        service = SimpleNamespace(
            url=match[1],
            form=request.param,
            box=box,
            store=store,
            process=process,
            family=family,
            scans=scans,
        )
        yield service
        assert_sigterm_finishes_accepted_work_and_admits_no_more(service)


def assert_sigterm_finishes_accepted_work_and_admits_no_more(service):
    everyone, process = service.family(), service.process
    upload = FAST_START + multipart(service.scans[:1])
    with begun(service.url, upload[:-9], len(upload)) as unfinished:
        job = submit(service, 32)
        process.terminate()
        wait_for(lambda: get(service, "/healthz").status_code == 503)
        assert "shutting down" in post(service, "a.png", b"").json()["cause"]
        assert requests.get(f"{service.url}/livez", timeout=30).status_code == 200
        unfinished.send(upload[-9:])
        assert json.load(unfinished.getresponse())["input"] == service.scans[0].name
    assert len(outcome(service, job)["results"]) == 32
    assert process.wait(60) == 0
    assert process.output().endswith("Stopped.\n")
    assert "Traceback" not in process.output() and "did not finish" not in process.output()
    wait_for(lambda: not still_running(everyone), seconds=10)


def multipart(paths):
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="%b"\r\n\r\n'
    parts = (head % path.name.encode() + path.read_bytes() + b"\r\n" for path in paths)
    return b"".join(parts) + b"--x--\r\n"


def begun(url, sent, length, route="predict"):
    """A request of which only `sent` has been sent."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    kind = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": length}
    connection.request("POST", f"/v1/{route}", sent, KEY | kind)
    return closing(connection)


def submit(service, scans):
    """The path of a new job, which is slow because it explains each scan."""
    body = multipart(service.scans[:1] * scans)
    with begun(service.url, body, len(body), "jobs?explain=true") as connection:
        return connection.getresponse().headers["Location"]


def outcome(service, job):
    states = []
    wait_for(lambda: states.append(get(service, job).json()) or states[-1]["state"] != "running")
    return states[-1]


def post(service, name, content, route="predict", headers=KEY):
    url = f"{service.url}/v1/{route}"
    return requests.post(url, files={"file": (name, content)}, headers=headers, timeout=60)


def get(service, path):
    return requests.get(service.url + path, headers=KEY, timeout=60)


def replicas(service, stage):
    titles = ((one, " ".join(one.cmdline())) for one in still_running(service.family()))
    return [one for one, title in titles if f"ServeReplica:tumorboard:{stage}" in title]


def assert_same(reply, expected):
    assert (reply["label"], reply["needs_review"]) == (expected.label, expected.needs_review)
    assert reply["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
    assert reply["members"] == pytest.approx(expected.members)
    assert base64.b64decode(reply["mask"]["base64"]) == expected.mask_files()[".png"]


@contextmanager
def under_load(service):
    """Yields a growing list of (scan, response)."""
    responses, stop = [], threading.Event()

    def client(scan):
        while not stop.is_set():
            responses.append((scan, post(service, scan.name, scan.read_bytes())))

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, scan) for scan in service.scans[:4]]
        try:
            wait_for(lambda: len(responses) > 8)
            yield responses
        finally:
            stop.set()
    assert [one.exception() for one in clients] == [None] * 4


def test_it_has_the_replicas_of_its_form_and_listens_on_loopback_only(service):
    assert requests.get(f"{service.url}/healthz", timeout=30).status_code == 200
    graph = {"single": 0, "preprocess": 2, "members-0": 1, "router": 1, "fusion": 1}
    for stage, copies in (graph if service.form == "graph" else {"": 1}).items():
        assert len(replicas(service, stage)) == copies
    assert_listening_on_loopback_only(service.family())


def test_answers_match_predict_while_bad_files_among_them_are_refused(service, trained):
    whole = service.scans[0].read_bytes()
    uploads = [(path.name, path.read_bytes()) for path in service.scans]
    uploads[3:3] = [("notes.txt", b"plain text"), ("half.png", whole[: len(whole) // 2])]
    with ThreadPoolExecutor(len(uploads)) as clients:
        responses = list(clients.map(lambda upload: post(service, *upload), uploads))

    for name, refused in (("notes.txt", responses.pop(3)), ("half.png", responses.pop(3))):
        assert refused.status_code == 422
        assert refused.json()["cause"].startswith(f"{name}: ")
    model = tumorboard.load(trained.store)
    for path, response in zip(service.scans, responses, strict=True):
        assert_same(response.json(), model.predict(path))
    everyone = post(service, "a.png", whole, "predict?all_members=true").json()
    assert_same(everyone, model.predict(service.scans[0], all_members=True))
    assert len(everyone["members"]) > min(len(one.json()["members"]) for one in responses)


def test_a_batch_and_a_job_answer_each_file_and_a_result_can_be_deleted(service, trained):
    files = [("file", (path.name, path.read_bytes())) for path in service.scans[:3]]
    files.append(("file", ("zzz.png", b"")))
    batch, job = (
        requests.post(f"{service.url}/v1/{route}", files=files, headers=KEY, timeout=60)
        for route in ("batch", "jobs")
    )
    *good, bad = batch.json()["results"]
    assert bad["input"] == "zzz.png" and "empty" in bad["cause"]
    for path, reply in zip(service.scans, good, strict=False):
        assert_same(reply, tumorboard.load(trained.store).predict(path))
    assert job.status_code == 202
    wait_for(lambda: get(service, job.headers["Location"]).json()["progress"] == 1)
    assert get(service, job.headers["Location"]).json()["results"] == batch.json()["results"]
    requests.delete(service.url + job.headers["Location"], headers=KEY, timeout=30)
    assert get(service, job.headers["Location"]).status_code == 404


def test_metrics_count_routing_and_unfamiliar_scans(service):
    def counted(name):
        lines = re.findall(rf"^tumorboard_{name}\S* (\S+)$", get(service, "/metrics").text, re.M)
        return sum(map(float, lines))

    names = ("scans_total", "unfamiliar_scans_total", "member_runs_total")
    before = [counted(name) for name in names]
    stripes = cv2.imencode(".png", np.tile(np.uint8([0, 255]), (64, 8)))[1].tobytes()
    replies = [
        post(service, "a.png", one).json() for one in (stripes, service.scans[0].read_bytes())
    ]
    assert [reply["needs_review"] for reply in replies] == [True, False]
    runs = sum(len(reply["members"]) for reply in replies)
    assert [counted(name) - was for name, was in zip(names, before, strict=True)] == [2, 1, runs]
    assert 0 < counted("unfamiliar_share") < 1


def test_wrong_requests_get_json_with_a_cause(service):
    url = f"{service.url}/v1/predict"
    broken = KEY | {"Content-Type": "multipart/form-data; boundary=x"}
    for status, response in [
        (400, requests.post(url, data={"file": "scan.png"}, headers=KEY, timeout=30)),
        (400, requests.post(url, data=b"no parts here", headers=broken, timeout=30)),
        (400, post(service, "a.png", b"", "predict?explain=perhaps")),
        (401, post(service, "a.png", b"", headers={"Authorization": "Bearer guess"})),
        (401, requests.get(f"{service.url}/metrics", timeout=30)),
        (404, get(service, "/predict")),
        (405, get(service, "/v1/predict")),
        (422, post(service, "../../empty.png", b"")),
    ]:
        assert response.status_code == status
        assert response.json()["cause"] and "/scratch/" not in response.text


def test_a_header_cannot_make_the_server_read_a_file_of_its_own(service):
    (secret := service.box.folder / "secret.raw").write_bytes(bytes(range(256)) * 16)
    nrrd = (
        f"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 64 64\nencoding: raw\ndata file: {secret}\n"
    )
    mha = f"NDims = 2\nDimSize = 64 64\nElementType = MET_UCHAR\nElementDataFile = {secret}\n"
    for name, header in (("a.nhdr", nrrd), ("a.mhd", mha)):
        assert post(service, name, header.encode()).status_code == 422


def test_a_large_upload_and_a_full_queue_are_refused_at_once(service):
    with begun(service.url, b"--x", MAX_UPLOAD_BYTES + 1) as connection:
        assert connection.getresponse().status == 413
    with ExitStack() as unfinished:
        for _ in range(MAX_REQUESTS + 5):
            unfinished.enter_context(begun(service.url, FAST_START, 10**6))
        wait_for(lambda: post(service, "a.png", b"").headers.get("Retry-After"), 20)
    wait_for(lambda: post(service, "a.png", b"").status_code == 422, 40)


def test_slow_uploads_are_ended_and_lock_nobody_out(service):
    with ExitStack() as unfinished:
        slow = (begun(service.url, b"--x", 1000) for _ in range(MAX_REQUESTS))
        sockets = {one.sock: one for one in map(unfinished.enter_context, slow)}
        wait_for(lambda: post(service, "a.png", service.scans[0].read_bytes()).ok, 60)
        cause = "busy"
        while "busy" in cause:  # one may have come just after that request
            (ended, *_), _, _ = select.select(sockets, [], [], 60)
            cause = json.load(sockets.pop(ended).getresponse())["cause"]
        assert "slower than" in cause


def test_deleted_jobs_and_departed_clients_stop_using_the_cores(service):
    def spent():
        return sum(sum(one.cpu_times()[:2]) for one in stages)

    stages, body = replicas(service, ""), multipart(service.scans[:1] * 96)
    at_first = spent()
    assert outcome(service, submit(service, 96))["state"] == "done"
    for_one = (before := spent()) - at_first
    with ExitStack() as clients:
        for _ in range(12):
            clients.enter_context(begun(service.url, body, len(body), "batch?explain=true"))
        for _ in range(12):
            assert requests.delete(service.url + submit(service, 96), headers=KEY, timeout=60).ok
    # Work is done in turn, so any that was left would come before this.
    assert outcome(service, submit(service, 96))["state"] == "done"
    assert spent() - before < 9 * for_one


def test_promotions_under_load_fail_no_request_and_mix_no_versions(service, trained):
    panels = manifest_of(trained.bundle)["panels"]
    panels[0]["task"]["classes"] = ["x", "y", "z"]
    panels[1] |= {"cascade": None, "routing": {"weights": [0, 1]}}
    copy_as(trained.bundle, "v2", service.store, panels=panels)
    next(copy_as(trained.bundle, "v3", service.store).glob("members/*/model.onnx")).unlink()
    store, first = open_store(service.store), trained.bundle.name
    with under_load(service) as responses:
        store.promote("v2")
        wait_for(lambda: responses[-1][1].json().get("version") == "v2", 60)
        (service.store / "current").write_text("v3")
        wait_for(lambda: get(service, "/v1/model").json()["refused_version"] == "v3", 60)
        assert get(service, "/healthz").json()["version"] == "v2"
        store.promote("v2")
        store.rollback()
        wait_for(lambda: responses[-1][1].json().get("version") == first, 60)
    answers = {
        (version, scan): tumorboard.load(service.store / version).predict(scan)
        for version in (first, "v2")
        for scan in service.scans[:4]
    }
    for scan, response in responses:
        assert response.status_code == 200
        assert_same(response.json(), answers[response.json()["version"], scan])


def test_a_job_whose_replica_died_says_failed_and_the_replica_comes_back(service):
    (front,) = replicas(service, "single" if service.form == "single" else "gateway")
    job = submit(service, 256)
    front.kill()
    wait_for(lambda: not still_running([front]) and is_healthy(service), 120)
    assert "Submit the job again" in outcome(service, job)["cause"]


def test_a_replica_killed_under_load_gives_no_wrong_answer_and_comes_back(service, trained):
    if service.form == "single":
        pytest.skip("it has no replica but the one that is killed above")
    with under_load(service) as responses:
        for victim in replicas(service, "members-"):
            victim.kill()
        count = len(responses) + 30
        wait_for(
            lambda: len(responses) > count and is_healthy(service) and responses[-1][1].ok, 120
        )
    model = tumorboard.load(trained.store)
    answers = {scan: model.predict(scan) for scan in service.scans[:4]}
    for scan, response in responses:
        if response.status_code != 503:
            assert_same(response.json(), answers[scan])


def is_healthy(service):
    try:
        return get(service, "/healthz").ok
    except requests.ConnectionError:
        return False


def test_file_names_reach_no_log_and_uploads_are_not_kept(service):
    scan = service.scans[0].read_bytes()
    assert post(service, "Surname-Secret.png", scan).status_code == 200
    assert post(service, "Surname-Secret.png", scan[:99]).status_code == 422
    homes = {Path(one.environ()["HOME"]) for one in service.family() if "raylet" in one.name()}
    logs = list(homes.pop().glob("ray/session_latest/logs/**/*.*"))
    assert any("replica" in log.name for log in logs)
    assert not [log for log in logs if log.is_file() and b"Surname" in log.read_bytes()]
    assert "Surname" not in service.process.output()
    assert service.box.scratch_files() == []
    assert service.box.outside_calls() == ""


def test_a_graph_that_listens_for_itself_answers_and_keeps_to_its_grace_period(sandbox):
    command, scan = (
        ("serve", RELEASED, "--graph", "--port=0", "--grace=1"),
        PICTURES / "scans/ring.png",
    )
    with sandbox.started(*command, until=r"Serving at (\S+)\. ") as (process, match):
        with begun(match[1], FAST_START, 10**6):
            reply = post(SimpleNamespace(url=match[1]), scan.name, scan.read_bytes())
            process.terminate()
            assert process.wait(60) == 0
        assert_same(reply.json(), tumorboard.load(RELEASED).predict(scan))
        assert "did not finish" in process.output()


@pytest.mark.parametrize("service", ["single"], indirect=True)
class TestOneForm:
    def test_schemathesis_finds_no_server_error_and_no_reply_unlike_the_schema(self, service):
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        done = service.box.run(
            *("run", f"{service.url}/openapi.json", "--checks", checks, "--seed=1", "-n", 15),
            *("--header", f"Authorization: {KEY['Authorization']}", "--phases=coverage,fuzzing"),
            program="schemathesis",
        )
        assert "Tested: 10" in done.stdout
        assert "POST /v1/predict" in requests.get(f"{service.url}/docs", timeout=30).text

    def test_it_does_not_start_on_a_taken_port_or_in_the_open_without_a_key(self, service, sandbox):
        port = service.url.rpartition(":")[2]
        taken = sandbox.run("serve", service.store, "--port", port, succeeds=False)
        assert "Choose another" in taken.stderr
        exposed = sandbox.run("serve", service.store, "--host=0.0.0.0", "--port=0", succeeds=False)
        assert "TUMORBOARD_API_KEY" in exposed.stderr
