"""Many scans at once, and the troubles on the way to an answer."""

import csv
import io
import shutil
import zipfile

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect

import tumorboard
from page.serve import released
from page.steps import PICTURES, STUDY, downloaded, drop, rows_of, settled
from released.study_phantoms import write_study

SCANS = {"pictures": [PICTURES / "ring.png"], "volumes": [*STUDY.iterdir()]}


def test_twenty_pictures_give_a_sortable_table_with_those_to_review_first(page, url_of, tmp_path):
    for number in range(17):
        shutil.copy(sorted(PICTURES.iterdir())[number % 3], tmp_path / f"scan{number}.png")
    shutil.copy(PICTURES / "dark.png", tmp_path / "=1+1,<img src=x>.png")
    Image.fromarray(np.tile(np.uint8([0, 255]), (64, 8))).save(tmp_path / "zebra.png")
    (tmp_path / "cut.png").write_bytes((PICTURES / "ring.png").read_bytes()[:200])
    page.goto(url_of("pictures"))
    expect(page.locator("#model")).to_contain_text("This model takes 2D pictures")
    assert "bright, dark and ring" in page.inner_text("#model")
    drop(page, *sorted(tmp_path.iterdir()))
    settled(page)

    assert page.inner_text("#summary") == "20 scans: 1 to review, 1 failed"
    first, second, *others = rows_of(page, "#batch-rows")
    assert first[0] == page.inner_text("#name") == "zebra.png" and first[1].startswith("Review:")
    assert second[0] == "cut.png" and second[1].startswith("Failed:") and len(others) == 18
    page.click("#batch-head >> text=Scan")
    names = [row[0] for row in rows_of(page, "#batch-rows")]
    assert names[0] == "=1+1,<img src=x>.png"
    assert names[2:-1] == [f"scan{number}.png" for number in range(17)]
    for direction in (1, -1):
        page.click("#batch-head >> text=lesion")
        *rows, last = rows_of(page, "#batch-rows")
        sizes = [direction * int(row[3].removesuffix(" px").replace(",", "")) for row in rows]
        assert sizes == sorted(sizes) and last[0] == "cut.png"

    archive = zipfile.ZipFile(io.BytesIO(downloaded(page, "#all-masks")[1]))
    name, table = downloaded(page, "#csv")
    assert (
        name.endswith("_and_19_more_predictions.csv") and archive.read("predictions.csv") == table
    )
    rows = {row["input"]: row for row in csv.DictReader(io.StringIO(table.decode()))}
    assert len(rows) == len(archive.namelist()) == 20 and "'=1+1,<img src=x>.png" in rows
    assert rows["zebra.png"]["needs_review"] == "true" and rows["cut.png"]["status"] != "ok"
    row, expected = (
        rows["scan2.png"],
        tumorboard.load(released("pictures")).predict(PICTURES / "ring.png"),
    )
    assert (row["label"], int(row["lesion_voxels"])) == ("ring", expected.mask.sum())
    assert float(row["p_ring"]) == pytest.approx(expected.probabilities["ring"], abs=1e-5)
    assert row["mask"] == "masks/scan2_mask.png"
    assert archive.read(row["mask"]) == expected.mask_files()[".png"]


def test_a_dropped_folder_keeps_its_studies_apart(page, url_of, tmp_path):
    for seed in (100, 101):
        for file in [*write_study(tmp_path / "clinic é", seed).iterdir()]:
            file.rename(file.with_name(file.name.rpartition("_")[2]))  # the same in both
    page.goto(url_of("volumes"))
    expect(page.locator("#model")).to_contain_text("3D volumes")
    assert "T1, T1c, T2 and FLAIR." in page.inner_text("#model")
    drop(page, tmp_path / "clinic é")
    settled(page)
    names = sorted(row[0] for row in rows_of(page, "#batch-rows"))
    assert names == ["clinic é/phantom_100", "clinic é/phantom_101"]
    assert page.inner_text("#skipped-count") == "2 files not read"
    name, content = downloaded(page, "#all-masks")
    assert name == "clinic_é_masks.zip"
    assert zipfile.ZipFile(io.BytesIO(content)).namelist()[1:] == [
        f"masks/clinic_é_phantom_{seed}_mask.nii.gz" for seed in (100, 101)
    ]


def test_each_file_of_a_zip_is_accounted_for(page, url_of, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for number in range(120):
            archive.writestr(f"notes{number}.txt", "text")
        archive.write(PICTURES / "ring.png", "ring.png")
        archive.writestr("broken.png", "text")
        archive.writestr(".DS_Store", "")
    zipfile.ZipFile(tmp_path / "set.zip").extractall(tmp_path / "set")
    page.goto(url_of("pictures"))
    for name in ("set.zip", "set"):  # a browser lists a folder a hundred files at a time
        drop(page, tmp_path / name)
        expect(page.locator("#name")).to_have_text(f"{name}/ring.png")
        assert rows_of(page, "#batch-rows")[0][0] == f"{name}/broken.png"
        assert page.inner_text("#skipped-count") == "120 files not read"
        assert f"{name}/notes119.txt: it is not a scan" in page.inner_text("#skipped-files")

    (tmp_path / "empty").mkdir()
    drop(page, tmp_path / "empty")
    expect(page.locator("#error")).to_contain_text("That folder is empty.")
    drop(page, tmp_path / "set/broken.png")
    expect(page.locator("#error")).to_contain_text("broken.png: ")
    assert page.is_hidden("#result") and page.is_hidden("#batch") and page.is_visible("#model")


@pytest.mark.parametrize("kind", SCANS)
def test_a_job_outlasts_a_wrong_key_and_a_cut_in_the_network(page, url_of, kind):
    url, jobs = url_of(kind, "open-sesame"), []
    page.on(
        "response", lambda reply: reply.status == 202 and jobs.append(reply.headers["location"])
    )
    page.route("**/v1/jobs/*", lambda route: route.abort("internetdisconnected"))
    page.goto(url)
    expect(page.locator("#key-message")).to_have_text("This server needs an API key.")
    page.set_input_files("#files", SCANS[kind])
    for wrong in ("guess", "ключ"):
        page.fill("#key", wrong)
        page.press("#key", "Enter")
        expect(page.locator("#key-message")).to_have_text("That API key is wrong. Enter it again.")
    page.fill("#key", " open-sesame ")
    page.press("#key", "Enter")

    expect(page.locator("#connection")).to_have_text("The server cannot be reached. Still trying…")
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        page.unroute("**/v1/jobs/*")
    settled(page)
    assert all(map(page.is_hidden, ("#connection", "#error", "#key-form")))
    (job,) = jobs
    key = {"Authorization": "Bearer open-sesame"}
    assert requests.get(url + job, headers=key, timeout=300).status_code == 404


def test_a_proxys_error_page_is_put_in_words_and_the_upload_can_be_tried_again(page, url_of):
    page.route("**/v1/jobs?*", lambda route: route.fulfill(status=500, body="<html>"), times=1)
    page.goto(url_of("pictures"))
    page.set_input_files("#files", SCANS["pictures"])
    expect(page.locator("#error")).to_contain_text("an unexpected answer (status 500)")
    page.click("text=Try again")
    expect(page.locator("#label")).to_have_text("ring")
    assert page.is_hidden("#error")
