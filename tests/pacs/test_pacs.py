"""`tumorboard pacs` against a real Orthanc, and through a proxy that misbehaves."""

import csv
import io
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import highdicom
import numpy as np
import pytest
import requests

from pacs import orthanc
from pacs.exports import dciodvfy_errors, points_in_seg, study_tags, write_export, write_series
from released.study_phantoms import AFFINE
from scans.scan_files import phantom, world_points
from tumorboard.batch import pacs as client
from tumorboard.batch.pacs import Pacs, PacsError
from tumorboard.cli import main
from tumorboard.errors import LimitError

MODEL = Path(__file__).parents[1] / "released/format_1/volumes/store"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if reason := orthanc.why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("orthanc")
    studies = [write_export(folder / f"in/{seed}", seed) for seed in (100, 101)]
    write_series(folder / "in/100", 9, "DWI", phantom(), **studies[0][0])
    for number in range(5):
        write_series(folder / "in/ct", number, "", phantom((4, 5, 1)), **study_tags(f"CT{number}"))
    with orthanc.orthanc(folder) as url:
        for file in (folder / "in").rglob("*.dcm"):
            orthanc.ask("POST", f"{url}/instances", data=file.read_bytes())
        yield SimpleNamespace(url=url, studies=studies)


@pytest.fixture
def proxy(server, monkeypatch):
    """`proxy.fault(method, path)` may give a status, "cut", "lost" or a reply of its own."""
    state = SimpleNamespace(seen=[], fault=lambda method, path: None, tokens=set())

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.seen.append((self.command, self.path))
            state.tokens.add(self.headers["Authorization"])
            status, kind, content = 200, "application/dicom+json", b""
            if isinstance(fault := state.fault(self.command, self.path), int):
                status = fault
            elif isinstance(fault, bytes):
                content = fault
            else:
                headers = {k: self.headers[k] for k in ("Accept", "Content-Type", "Authorization")}
                url = server.url + self.path
                reply = requests.request(self.command, url, headers=headers, data=body)
                status, content = 502 if fault == "lost" else reply.status_code, reply.content
                kind = reply.headers.get("Content-Type", kind)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as state.server:
        threading.Thread(target=state.server.serve_forever, args=(0.02,), daemon=True).start()
        state.url = f"http://127.0.0.1:{state.server.server_port}/dicom-web"
        settings = {"URL": state.url, "USER": orthanc.USER, "PASSWORD": orthanc.PASSWORD}
        for name, value in settings.items():
            monkeypatch.setenv(f"TUMORBOARD_PACS_{name}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(client, "time", SimpleNamespace(sleep=lambda _: None))
        yield state
        state.server.shutdown()
    for series, _ in results_in(server):
        orthanc.ask("DELETE", f"{server.url}/series/{series['ID']}")


def results_in(server):
    """Each series that Tumorboard stored, with its files, by Orthanc's own interface."""
    query = {"Level": "Series", "Query": {"SeriesDescription": "Tumorboard*"}, "Expand": True}
    return [
        (
            series,
            [
                orthanc.ask("GET", f"{server.url}/instances/{one}/file").content
                for one in series["Instances"]
            ],
        )
        for series in orthanc.ask("POST", f"{server.url}/tools/find", json=query).json()
    ]


def counts(server):
    return Counter(s["MainDicomTags"]["Modality"] for s, files in results_in(server) for _ in files)


def run(out, *arguments):
    return main(["pacs", str(MODEL), *arguments, "--out", str(out)])


def rows_in(out):
    return list(csv.DictReader((out / "predictions.csv").read_text().splitlines()))


def posts(proxy):
    return sum(method == "POST" for method, _ in proxy.seen)


def test_a_study_is_fetched_answered_and_stored_once(server, proxy, tmp_path, monkeypatch):
    tags, labels = server.studies[0]
    study = tags["StudyInstanceUID"]
    assert run(tmp_path / "first", study) == 0
    assert not counts(server), "nothing is stored unless that is asked for"
    assert sum("/series/" in path for _, path in proxy.seen) == 4, "the DWI is not fetched"

    monkeypatch.setenv("TUMORBOARD_PACS_URL", f"{server.url}/dicom-web/")
    for out, outcome in (("first", "stored"), ("second", "already there")):
        assert run(tmp_path / out, study, "--send", "--rtstruct") == 0
        (row,) = rows_in(tmp_path / out)
        assert (row["input"], row["status"], row["pacs"]) == (study, "ok", outcome)
        assert counts(server) == {"SEG": 1, "SR": 1, "RTSTRUCT": 1}
    assert "t1ce: Series 2 'AX T1 POST'" in row["chosen_series"]

    stored = {s["MainDicomTags"]["Modality"]: files[0] for s, files in results_in(server)}
    found = set(map(tuple, points_in_seg(stored["SEG"]).round(1)))
    true = set(map(tuple, world_points(labels, AFFINE).round(1)))
    assert 2 * len(found & true) / (len(found) + len(true)) > 0.75
    report = highdicom.sr.srread(io.BytesIO(stored["SR"]))
    assert (report.StudyInstanceUID, report.PatientID) == (study, "P100")
    groups = report.content.get_volumetric_roi_measurement_groups()
    volume = sum(group.get_measurements()[0].value for group in groups)
    assert volume == pytest.approx(len(found) * abs(np.linalg.det(AFFINE)) / 1000)
    assert [dciodvfy_errors(content, tmp_path) for content in stored.values()] == [[], [], []]


def test_a_rerun_completes_the_work_of_one_that_the_pacs_stopped(server, proxy, tmp_path, capsys):
    proxy.fault = lambda *_: 503 if posts(proxy) > 1 else None
    assert run(tmp_path, "--query", "PatientID=P1*", "--send") == 1
    assert "HTTP 503. Run the same command again" in " ".join(capsys.readouterr().err.split())
    assert counts(server) == {"SEG": 1}

    proxy.seen.clear()
    proxy.fault = lambda *_: None
    assert run(tmp_path, "--query", "PatientID=P1*", "--send") == 0
    assert "Kept 1 rows" in capsys.readouterr().err
    assert [row["pacs"] for row in rows_in(tmp_path)] == ["stored"] * 2
    assert (counts(server), posts(proxy)) == ({"SEG": 2, "SR": 2}, 3)


def test_replies_that_are_cut_off_or_lost_are_tried_again(server, proxy, tmp_path):
    def fault(method, path):
        is_first = proxy.seen.count((method, path)) == 1
        return "lost" if method == "POST" else "cut" if is_first else None

    proxy.fault = fault
    assert run(tmp_path, server.studies[1][0]["StudyInstanceUID"], "--send") == 0
    assert (counts(server), posts(proxy)) == ({"SEG": 1, "SR": 1}, 2)


FAILED_SOP = b'{"00081198": {"vr": "SQ", "Value": [{}]}}'


@pytest.mark.parametrize(("fault", "cause"), [(403, "HTTP 403"), (FAILED_SOP, "refused to store")])
def test_a_refusal_to_store_keeps_the_answers_and_stops_no_other_study(
    server, proxy, tmp_path, capsys, fault, cause
):
    broken, sound = (tags["StudyInstanceUID"] for tags, _ in server.studies)
    statuses = {f"{broken}/series/": 500, "/1.2.4/": 404}
    proxy.fault = lambda method, path: (
        fault if method == "POST" else next((statuses[at] for at in statuses if at in path), None)
    )
    assert run(tmp_path, "1.2.3", "1.2.4", broken, sound, "--send") == 1
    assert "1 result(s) were not stored" in capsys.readouterr().err
    unknown, unlisted, unfetched, answered = rows_in(tmp_path)
    assert "HTTP 404" in unlisted["status"]
    assert "no such study" in unknown["status"] and "HTTP 500" in unfetched["status"]
    assert cause in answered["pacs"] and (tmp_path / answered["dicom_seg"]).exists()


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [(503, "HTTP 503", 4), (404, "Check TUMORBOARD_PACS_URL", 1), (307, "redirects", 1),
     (b"<html>Log in</html>", "not DICOMweb", 1)],
)  # fmt: skip
def test_only_what_may_pass_is_tried_again(proxy, fault, cause, attempts):
    proxy.fault = lambda *_: fault
    with pytest.raises(PacsError, match=cause):
        Pacs(proxy.url, token="t0ken").check()
    assert (len(proxy.seen), proxy.tokens) == (attempts, {"Bearer t0ken"})


def test_a_wrong_password_and_a_pacs_that_is_down(proxy, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TUMORBOARD_PACS_PASSWORD", "wr0ng-pässword")
    assert run(tmp_path, "1.2.3") == 1
    said = capsys.readouterr().err
    assert "401" in said and "wr0ng" not in said + repr(Pacs.from_environment())
    proxy.server.shutdown()
    proxy.server.server_close()
    assert run(tmp_path, "1.2.3") == 1
    assert "cannot be reached" in " ".join(capsys.readouterr().err.split())


def test_a_query_is_paged_through_up_to_its_limit(proxy):
    pacs = Pacs(proxy.url, orthanc.USER, orthanc.PASSWORD, page_size=2)
    assert (len(set(pacs.studies({"PatientID": "CT*"}, 5))), len(proxy.seen)) == (5, 4)
    with pytest.raises(LimitError, match="More than 3 studies"):
        pacs.studies({"PatientID": "CT*"}, 3)
    proxy.fault = lambda *_: b'[{"0020000D": {"Value": ["1.1"]}}, {"0020000D": {"Value": ["1.2"]}}]'
    with pytest.raises(PacsError, match="repeats one page"):
        pacs.studies({"PatientID": "CT*"}, 5)


@pytest.mark.parametrize(
    ("arguments", "url", "cause"),
    [
        ([], "{}", "Name the studies"),
        (["--query", "PatientID="], "{}", "PatientID=VALUE"),
        (["--query", "PatientsID=7"], "{}", "Did you mean 'PatientID'"),
        (["--query", "PatientID=nobody"], "{}", "No study in the PACS matches"),
        (["--query", "PatientID=P100", "--series", "AX T3=t2"], "{}", "'ax t3'"),
        (["../patients"], "{}", "not a StudyInstanceUID"),
        (["1.2"], "", "Set TUMORBOARD_PACS_URL"),
    ],
)
def test_a_mistaken_command_fetches_nothing(
    proxy, tmp_path, monkeypatch, capsys, arguments, url, cause
):
    monkeypatch.setenv("TUMORBOARD_PACS_URL", url.format(proxy.url))
    assert run(tmp_path, *arguments) == 1
    assert cause in " ".join(capsys.readouterr().err.split())
    assert not any("/series/" in path for _, path in proxy.seen)
