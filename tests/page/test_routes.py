"""/docs, the page's files and the measuring of masks, with no browser."""

import base64
import gzip
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import requests
from pydantic import BaseModel

import tumorboard.serving
from page.steps import PICTURES, STUDY
from released.study_phantoms import AFFINE
from scans.scan_files import write_nifti
from tumorboard.serving import schemas


def post(url, files, **query):
    uploads = [("file", (file.name, file.read_bytes())) for file in files]
    return requests.post(url, params=query, files=uploads, timeout=300)


def undescribed(sent, read):
    """The keys of a reply that its schema dropped."""
    if isinstance(read, BaseModel):
        own = sent.keys() - type(read).model_fields.keys()
        return own.union(*(undescribed(sent[key], getattr(read, key)) for key in sent.keys() - own))
    if isinstance(read, list):
        return set().union(*map(undescribed, sent, read))
    if isinstance(read, dict):
        return set().union(*map(undescribed, sent.values(), read.values()))
    return set()


@pytest.mark.parametrize(("kind", "folder"), [("pictures", PICTURES), ("volumes", STUDY)])
def test_replies_hold_no_field_that_the_docs_lack(url_of, kind, folder):
    batch = post(f"{url_of(kind)}/v1/batch", folder.iterdir(), explain=True).json()
    model = requests.get(f"{url_of(kind)}/v1/model", timeout=300).json()
    for reply, schema in ((batch, schemas.Answers), (model, schemas.ModelInformation)):
        assert not undescribed(reply, schema.model_validate(reply))


def test_the_docs_describe_every_field_and_parameter(url_of):
    api = requests.get(f"{url_of('pictures')}/openapi.json", timeout=300).json()
    page = requests.get(f"{url_of('pictures')}/docs", timeout=300).text
    text = html.unescape(re.sub(r"</?code>", "`", page))
    routes = [route for methods in api["paths"].values() for route in methods.values()]
    described = [one for route in routes for one in route.get("parameters", [])]
    described = [one for one in described if one["in"] == "query"]
    for schema in api["components"]["schemas"].values():
        described += schema["properties"].values()
    assert len(described) > 100
    assert [one for one in described if one.get("description", "\0") not in text] == []


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on the PATH")
def test_the_example_for_each_route_runs_as_it_is_printed(url_of, tmp_path):
    url = url_of("pictures", "open-sesame")
    page = requests.get(f"{url}/docs", timeout=300).text
    settings, *examples = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL))
    assert len(examples) == page.count('class="route"') > 8
    for name in ("scan.png", "one.png", "two.png"):
        shutil.copy(PICTURES / "ring.png", tmp_path / name)
    shutil.make_archive(tmp_path / "study", "zip", PICTURES)
    write_nifti(tmp_path / "mask.nii.gz", np.ones((4, 5, 6), np.uint8))
    settings = settings.replace("your-key", "open-sesame")
    for example in examples:
        command = f"{settings}\n{example} --fail --silent --noproxy 127.0.0.1"
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path, capture_output=True, check=True)
        if example.endswith('/v1/jobs"'):
            settings += f"\nJOB={json.loads(done.stdout)['id']}"


def test_only_the_pages_own_files_need_no_key(url_of):
    url = url_of("pictures", "open-sesame")
    for path, status in {
        "/static/vendor/LICENSE.txt": 200,
        "/static/main.js": 200,
        "/static/..%2fpage.html": 404,
        "/static/..%2f..%2fv1/model": 404,
        "/static/%00": 404,
        "/static/": 404,
    }.items():
        assert requests.get(url + path, timeout=300).status_code == status
    assert post(f"{url}/v1/measure", [PICTURES / "ring.png"]).status_code == 401


def test_niivue_is_the_release_whose_types_are_checked():
    static = Path(tumorboard.serving.__file__).parent / "pages/static"
    package = json.loads((Path(__file__).parents[2] / "package.json").read_text())
    version = package["devDependencies"]["@niivue/niivue"]
    assert f'"{version}"' in (static / "vendor/niivue.umd.js").read_text()
    assert f"@niivue/niivue {version}" in (static / "vendor/LICENSE.txt").read_text()


def test_a_mask_is_measured_as_the_models_own_was(url_of, tmp_path):
    url = url_of("volumes")
    answer = post(f"{url}/v1/predict", STUDY.iterdir(), explain=True).json()
    view = answer["explanation"]["view"]
    (mask := tmp_path / "mask").write_bytes(base64.b64decode(view["mask"]["base64"]))
    measured = post(f"{url}/v1/measure", [mask], midline=view["midline"]).json()
    assert not undescribed(measured, schemas.Measured.model_validate(measured))
    assert measured["each_lesion"]["whole_tumour"][0]["side"] == "left"
    assert all(measured[key] == answer[key] for key in ("lesions", "each_lesion"))
    stripes = np.indices((8, 10, 12), np.uint8)[1] % 2 * 4
    sheared = write_nifti(
        tmp_path / "sheared.nii", stripes, AFFINE + np.eye(4, k=1) * [0, 0, 1.3, 0]
    )
    lesions = post(f"{url}/v1/measure", [sheared]).json()["lesions"]
    assert lesions["enhancing"]["voxels"] == lesions["whole_tumour"]["voxels"] == stripes.sum() / 4
    empty = write_nifti(tmp_path / "empty.nii", np.zeros((4, 5, 6), np.uint8), AFFINE)
    assert post(f"{url}/v1/measure", [empty]).json()["lesions"]["enhancing"]["volume_ml"] == 0


def test_what_is_no_mask_of_the_models_is_refused(url_of, tmp_path):
    url = f"{url_of('volumes')}/v1/measure"
    other = write_nifti(tmp_path / "other.nii", np.full((4, 5, 6), 3, np.uint8))
    layers = write_nifti(tmp_path / "layers.nii", np.ones((4, 5, 6, 2), np.uint8))
    (text := tmp_path / "text.nii.gz").write_bytes(gzip.compress(b"text"))
    for reply, words in [
        (post(url, [other]), "mask: holds the values 3"),
        (post(url, [layers]), "2 channels"),
        (post(url, [other, other]), "Send one mask"),
        (post(url, [text]), "mask: "),
        (post(f"{url_of('classes')}/v1/measure", [other]), "draws no masks"),
    ]:
        assert reply.status_code == 422 and words in reply.json()["cause"]
    assert post(url, [other], midline=[1, 0, "nan", 0]).status_code == 400
