"""The report as a reader sees it."""

import re

import pytest


def opened(page, evaluated, width=1100):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content((evaluated.out / "report.html").read_text("utf-8"))
    return page


def rows_of(page, title):
    rows = page.get_by_role("table", name=title, exact=True).locator("tbody tr").all_inner_texts()
    return {name: cells for name, *cells in (row.split("\t") for row in rows)}


def test_a_studys_report_opens_with_each_regions_score_and_where_it_fails(page, studies):
    scores = studies.evaluation.scores["segment"]
    summary = rows_of(opened(page, studies), "Scores for masks")
    assert page.locator("h2").first.inner_text() == "Summary"
    value, span, meaning = summary["Dice per patient"]
    _, low, high = studies.evaluation.intervals["segment"]
    assert (value, span) == (f"{scores['dice_per_patient']:.3f}", f"{low:.3f} to {high:.3f}")
    assert "Higher is better" in meaning and "Lower is better" in summary["HD95"][2]
    for region, dice in scores["dice_per_patient_by_region"].items():
        assert summary[f"Dice: {region}"][0] == f"{dice:.3f}"
    for name, key in (("Lesion-wise Dice", "lesion_wise_dice"), ("IoU", "iou_per_patient")):
        assert summary[name][0] == f"{scores[key]:.3f}"
    text = page.locator("#summary").inner_text()
    assert "The weakest region is enhancing" in text
    assert "The Dice of enhancing is under 0.5 in 1 of 3 patients" in text

    worst = page.locator(".case figcaption").all_inner_texts()
    assert [re.search(r"phantom_\d+", text)[0] for text in worst[:2]] == [
        "phantom_101",
        "phantom_102",
    ]
    assert "(t1ce, axial slice" in worst[0]
    legend = page.locator(".legend").first.locator("span").all_inner_texts()
    assert legend == [*scores["dice_per_patient_by_region"]]

    absences = rows_of(page, "Without one sequence")
    assert [name for name, cells in absences.items() if "not assessable" in cells] == ["t1ce"]
    assert [*rows_of(page, "By site")] == ["(no value)", "A", "B"]
    methods = rows_of(page, "Members and ensembles")
    score = {name: float(cells[0].split()[0]) for name, cells in methods.items()}
    assert score["oracle"] >= max(score["unet"], score["unet-2"])
    # Stored as 0.539 and 0.415, against guessing.
    assert [cells[-1] for cells in rows_of(page, "Training").values()] == ["+0.0619", "-0.0619"]


def test_a_report_on_pictures_names_the_mistakes_and_keeps_users_text_as_text(page, pictures):
    scores = pictures.evaluation.scores["classify"]
    summary = rows_of(opened(page, pictures), "Scores for classes")
    for name in ("Accuracy", "Balanced accuracy", "Macro F1"):
        assert summary[name][0] == f"{scores[name.lower().replace(' ', '_')]:.3f}"
    text = page.locator("#summary").inner_text()
    assert "'ring' was called 'dark' in 2 of its 6 scans." in text
    assert "3 of 12 scans had the wrong class or a Dice under 0.5" in text
    (wrong,) = page.locator("#classify .case").all_inner_texts()
    assert "ring, called dark" in wrong and "phantom-001" in wrong
    worst = page.locator("#segment .case").all_inner_texts()
    dice = [float(re.search(r"Dice (\S+) over", one)[1]) for one in worst]
    assert dice == sorted(dice) and "phantom-004-0.png" in worst[0]
    assert page.locator("td", has_text="<b>North</b>").count() == 2


@pytest.mark.parametrize("kind", ["pictures", "studies"])
def test_it_fits_a_phone_and_every_image_shows(page, kind, request):
    opened(page, request.getfixturevalue(kind), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 3 and all(widths)
