"""From strokes of the brush to data that the audit, and so `train`, reads."""

import io

import nibabel
import numpy as np
from PIL import Image
from playwright.sync_api import expect

import tumorboard
from page.serve import released
from page.steps import (
    PHONE,
    PICTURES,
    STUDY,
    answered,
    choose,
    downloaded,
    points_of,
    rows_of,
    settled,
    stroke,
    unzipped,
)
from released.study_phantoms import write_study
from scans.scan_files import write_dicom_series
from tumorboard.scans import read_mask, read_scan, source_of


def saved_audit(page, folder):
    name, content = downloaded(page, "#save")
    audit = tumorboard.audit(unzipped(content, folder))
    assert not audit.problems
    return name, audit.mask_scheme, [one.case for one in audit.cases]


def test_a_corrected_study_is_measured_again_and_saved_for_training(page, url_of, tmp_path):
    model = tumorboard.load(released("volumes"))
    expected = model.predict(STUDY).mask.copy()
    answered(page, url_of("volumes"), [*STUDY.iterdir()])
    before = rows_of(page, "#regions")
    choose(page, "#plane", "Axial")
    page.fill("#axial", "3")
    choose(page, "#brush", "Paint enhancing")
    page.fill("#brush-size", "3")
    stroke(page, (44, 36), (8, 5), (8, 12))
    assert not expected[3:15, 6:11, 1:4].any()
    expected[4:14, 7:10, 2] = 4
    painted = rows_of(page, "#regions")
    assert painted[0][1] == f"{np.count_nonzero(expected) * 0.08:.1f} mL" != before[0][1]
    assert "Lesion 2: 2.4 mL" in painted[1][0]

    choose(page, "#brush", "Erase")
    stroke(page, (44, 36), (8, 5), (8, 12))
    assert rows_of(page, "#regions") == before
    page.click("#undo")
    expect(page.locator("#regions")).to_contain_text("Lesion 2: 2.4 mL")
    page.fill("#axial", "20")
    page.get_by_text("Lesion 2: 2.4 mL").first.click()
    expect(page.locator("#axial")).to_have_value("3")
    name, content = downloaded(page, "#downloads button")
    (tmp_path / name).write_bytes(content)
    assert name == "phantom_100_corrected.nii.gz"
    assert np.array_equal(nibabel.load(tmp_path / name).dataobj, expected)

    # A later upload joins it, accepted as it is.
    page.set_input_files("#folder", write_study(tmp_path, 101, with_mask=False))
    expect(page.locator("#name")).to_have_text("phantom_101")
    page.check("#keep")
    name, scheme, cases = saved_audit(page, tmp_path / "saved")
    assert name == "phantom_100_and_1_more_corrections.zip" and len(cases) == 2
    assert scheme == model.panels[0].task.scheme
    saved, sent = read_scan(cases[0].source), read_scan(source_of(STUDY))
    assert saved.channels == sent.channels and np.array_equal(saved.array, sent.array)
    assert np.allclose(saved.grid.affine, sent.grid.affine)
    assert np.array_equal(read_mask(cases[0].mask, saved), expected)


def test_corrected_pictures_keep_their_pixels_masks_and_classes(page, url_of, tmp_path):
    model = tumorboard.load(released("pictures"))
    expected = model.predict(PICTURES / "ring.png").mask.copy()
    answered(page, url_of("pictures"), [*PICTURES.iterdir()])
    page.click("#batch-rows >> text=ring.png")
    settled(page)
    choose(page, "#brush", "Paint lesion")
    stroke(page, (96, 88), (5, 70), (12, 70))
    expected[3:15, 68:73] = 1
    assert rows_of(page, "#regions")[0][1].startswith(f"{expected.sum()} px")

    page.click("#batch-rows >> text=bright.png")
    page.select_option("#true-class", "dark")
    page.click("#batch-rows >> text=ring.png")
    settled(page)
    assert rows_of(page, "#regions")[0][1].startswith(f"{expected.sum()} px")
    assert ["ring.png", "Corrected"] in [row[:2] for row in rows_of(page, "#batch-rows")]

    _, scheme, cases = saved_audit(page, tmp_path)
    cases = {case.label: case for case in cases}
    assert {label: case.source.files[0].name for label, case in cases.items()} == {
        "dark": "bright.png",
        "ring": "ring.png",
    }
    assert scheme == model.panels[1].task.scheme
    saved = read_scan(cases["ring"].source)
    assert np.array_equal(saved.array[0], Image.open(PICTURES / "ring.png"))
    assert np.array_equal(read_mask(cases["ring"].mask, saved) > 0, expected)


def test_a_mirrored_dicom_slice_and_a_label_over_255_are_corrected_in_place(page, url_of, tmp_path):
    pixels = np.array(Image.open(PICTURES / "ring.png"), np.int16)
    write_dicom_series(tmp_path / "in", pixels.T[..., None], np.diag([2.0, -2, 5, 1]))
    (file,) = (tmp_path / "in").iterdir()
    sent = read_scan(source_of(file))
    answered(page, url_of("large labels"), file)
    expected = np.array(Image.open(io.BytesIO(downloaded(page, "#downloads button")[1])))
    assert expected.shape == pixels.shape and expected.max() == 1002
    choose(page, "#brush", "Paint nodule")
    stroke(page, (96, 88), (5, 70), (12, 70))
    expected[3:15, 87 - 72 : 87 - 67] = 1002  # its columns run to the patient's right
    name, content = downloaded(page, "#downloads button")
    (tmp_path / name).write_bytes(content)
    assert np.array_equal(read_mask(tmp_path / name, sent), expected)
    _, scheme, (case,) = saved_audit(page, tmp_path / "saved")
    assert scheme.labels == {1002: "nodule"}
    assert np.array_equal(read_mask(case.mask, sent), expected)


def test_a_finger_paints_on_a_phone(page, url_of):
    page.set_viewport_size(PHONE)
    answered(page, url_of("pictures"), PICTURES / "ring.png")
    choose(page, "#brush", "Paint lesion")
    session = page.context.new_cdp_session(page)
    start, end = ([{"x": x, "y": y}] for x, y in points_of(page, (96, 88), [(5, 70), (25, 70)]))
    session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": start})
    page.evaluate("new Promise((resolve) => setTimeout(resolve, 5))")  # after NiiVue's own timer
    session.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": end})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator("#regions")).to_contain_text("Lesion 2: 125 px")


def test_a_classifier_opens_on_its_map_and_saves_corrected_classes(page, url_of, tmp_path):
    answered(page, url_of("classes"), [PICTURES / "bright.png", PICTURES / "dark.png"])
    assert page.is_visible("#scale") and page.is_hidden("#brush") and page.is_hidden("#all-masks")
    page.select_option("#true-class", "ring")
    page.click("#batch-rows >> text=dark.png")
    page.check("#keep")
    assert [case.label for case in saved_audit(page, tmp_path)[2]] == ["dark", "ring"]
