"""Answers that contradict themselves, and scores that should not be taken at their word."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import tumorboard
from support.sandbox import PICTURES, RELEASED, copy_as, read_table, write_table
from tumorboard.bundles.bundle import Bundle
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.datasets.options import SplitOptions
from tumorboard.datasets.phantoms import KINDS, write_phantoms
from tumorboard.datasets.splits import split_cases
from tumorboard.inference.evaluation import score_cases
from tumorboard.reports.facts import result_warnings, score_warnings
from tumorboard.reports.html import Report
from tumorboard.reports.scores_text import print_evaluation
from tumorboard.reports.screen import Screen
from tumorboard.tasks import Classification, Findings, Segmentation
from tumorboard.tasks.classification_exhibits import confusion_table
from tumorboard.tasks.intervals import baseline_of, interval
from tumorboard.tasks.segmentation_exhibits import mask_exhibits


def evaluated(capsys, data, folder, **options):
    """The evaluation, what it prints, and the report's text."""
    evaluation = tumorboard.evaluate(RELEASED, data, report=folder / "report.html", **options)
    print_evaluation(Screen(), evaluation.model_copy(update={"report": None}))
    page = (folder / "report.html").read_text().replace(str(data), "")
    return evaluation, capsys.readouterr().out, re.sub(r"<[^>]*>", " ", page)


def with_rows(data, change):
    write_table(data / "index.csv", [*map(change, read_table(data / "index.csv"))])
    return data


@pytest.mark.parametrize(
    ("shares", "label", "if_empty", "if_drawn"),
    [
        ({"glioma": 1, "no_tumor": 0}, "glioma", True, False),
        ({"glioma": 0.7, "no_tumor": 0.02}, "glioma", True, False),
        ({"glioma": 0.7, "no_tumor": 0.02}, "no_tumor", False, True),
        ({"glioma": None, "no_tumor": None}, "glioma", True, False),
        ({"glioma": None, "no_tumor": None}, "no_tumor", False, True),
        ({"glioma": 1, "meningioma": 1}, "glioma", True, False),
        ({"gesund": 0, "krank": 1}, "gesund", False, True),
        # Labels of whole patients, or of views; and masks of anatomy.
        ({"grade 2": 0.05, "grade 3": 0.4}, "grade 2", False, False),
        ({"axial": 0.7, "coronal": 0.6}, "axial", False, False),
        ({"dementia": 1, "normal": 1}, "normal", True, False),
    ],
)
def test_a_class_contradicts_a_mask_only_against_its_training(shares, label, if_empty, if_drawn):
    known = {name: share for name, share in shares.items() if share is not None}
    task = Classification(classes=tuple(shares), marked_shares=known)
    assert [
        bool(task.contradictions(Findings(label=label, mask=mask)))
        for mask in (np.zeros((2, 3)), np.eye(2, 3), None)
    ] == [if_empty, if_drawn, False]


def test_which_classes_come_with_a_lesion_is_learned_from_training_cases_only(tmp_path):
    data = write_phantoms(tmp_path / "data", patients=6, slices=2)
    for name in ("000-0", "000-1", "001-0", "005-0"):
        Image.new("L", (88, 96)).save(data / f"masks/phantom-{name}.png")
    audit = tumorboard.audit(data)
    training = [one.case for one in audit.cases if one.case.patient < "phantom-003"]
    shares = Classification.learnable(audit, training).marked_shares
    assert shares == {"bright": 0, "dark": 0.5, "ring": 1}


def test_a_contradiction_sends_the_answer_to_review(tmp_path):
    scan, panels = PICTURES / "scans/bright.png", Bundle(RELEASED).manifest.model_dump()["panels"]
    panels[0]["task"]["classes"] = ["no_tumor", "dark", "ring"]
    healthy = tumorboard.load(copy_as(RELEASED, "v1", tmp_path, panels=panels)).predict(scan)
    assert healthy.review_reasons == ("The class is 'no_tumor', but a lesion is drawn.",)
    panels = Bundle(RELEASED).manifest.model_dump()["panels"]
    panels[1]["task"]["threshold"] = 1.0
    empty = tumorboard.load(copy_as(RELEASED, "v2", tmp_path, panels=panels)).predict(scan)
    assert empty.review_reasons == ("The class is 'bright', but the mask is empty.",)
    assert not tumorboard.load(RELEASED).predict(scan).needs_review


@pytest.mark.parametrize(
    ("said", "real", "warning"),
    [
        ("b" * 40, "a" * 10 + "b" * 30, "is no better than always giving the commonest class, 'b'"),
        ("a" * 40, "a" * 10 + "b" * 30, "it scores 0.2500, and that scores 0.7500"),
        ("a" + "b" * 39, "a" * 10 + "b" * 30, "is not shown to be better"),
        ("b" * 40, "b" * 40, "cannot show"),
        ("a" * 9 + "b" * 31, "a" * 10 + "b" * 30, "^$"),
    ],
)
def test_a_model_is_held_against_the_commonest_class(said, real, warning):
    task = Classification(classes=("a", "b"))
    counts = np.eye(2)[[["ab".index(c) for c in pair] for pair in zip(said, real, strict=True)]]
    score = task.scores(counts, np.arange(40))["accuracy"]
    lines = score_warnings(score, baseline_of(task, counts, np.arange(40)), None)
    assert re.search(warning, " ".join(lines))


def test_evaluate_and_its_report_warn_of_a_bad_score_and_not_of_a_good_one(tmp_path, capsys):
    data = write_phantoms(tmp_path / "data", patients=9, slices=1, seed=7)
    _, *good = evaluated(capsys, data, tmp_path)
    with_rows(data, lambda row: row | {"label": KINDS[KINDS.index(row["label"]) - 1]})
    _, *bad = evaluated(capsys, data, tmp_path)
    for phrase in ("than always giving the commonest class", "1.0000, is far above the 0.0000"):
        assert [text.count(phrase) for text in good + bad] == [0, 0, 1, 1]
    assert "dark, called ring" in bad[1] and "Not flagged for review" in bad[1]
    assert "Patients, worst first" in bad[1] and "phantom-008" in bad[1]


def test_one_patient_gives_no_interval_and_no_verdict(tmp_path, capsys):
    data = write_phantoms(tmp_path / "data", patients=1, slices=3, seed=7)
    evaluation, *texts = evaluated(capsys, data, tmp_path, against=RELEASED)
    spans = [*evaluation.intervals.values(), evaluation.comparisons["segment"].lead]
    assert [span[1:] for span in spans] == [(None, None)] * 3
    for text in texts:
        assert "3 cases of 1 unseen patient" in text and "no interval" in text
        assert not re.search(r"\d to [+-]?\d\.\d", text)


def test_patients_with_nothing_to_score_do_not_make_an_interval():
    task, lesion = Segmentation(scheme=BINARY), np.eye(3, 4)[None]
    counts = np.stack([task.count(lesion * n, lesion * n > 0) for n in (1, 0, 0)])
    assert interval(task.shares(counts, np.arange(3))) == (1, None, None)


def test_without_ids_nothing_is_said_to_be_of_patients(tmp_path, capsys):
    data = write_phantoms(tmp_path / "data", patients=4, slices=1, seed=7)
    seen = write_phantoms(tmp_path / "seen", patients=1, slices=4)
    shutil.copytree(seen, data, dirs_exist_ok=True, ignore=lambda *_: ["index.csv"])
    with_rows(data, lambda row: {key: row[key] for key in ("image", "mask", "label")})
    evaluation, *texts = evaluated(capsys, data, tmp_path, against=RELEASED)
    assert evaluation.seen_cases and not evaluation.by_patient
    for text in texts:
        # The report also gives the split of the bundle's own data, which had ids.
        text = re.sub(r"(?i)not by patient|Patients\s+no ids|The bundle's split.*", "", text)
        assert "dice per group" in text and not re.findall("(?i).{,30}patient.{,30}", text)


def test_a_gap_after_validation_is_explained_by_what_differs(tmp_path):
    data = write_phantoms(tmp_path / "data", patients=24, slices=1, seed=7)
    rows = read_table(data / "index.csv")
    for number, row in enumerate(rows):
        row["split"] = "test" if number >= 16 else "train"
        if number >= 16:
            row["label"] = "dark"
            for file in (data / row["image"], data / row["mask"]):
                picture = Image.open(file).resize((44, 48), Image.Resampling.NEAREST)
                (picture.point(lambda v: 255 - v) if "images" in file.parts else picture).save(file)
    rows[-1]["patient"] = rows[0]["patient"]
    write_table(data / "index.csv", rows)
    audit, model = tumorboard.audit(data), tumorboard.load(RELEASED)
    split = split_cases(audit, SplitOptions(validation=0.4), 0)

    def warned(split):
        scored, _ = score_cases(model, audit, split.test, lambda *_: None)
        return scored, result_warnings(model.bundle, audit, split, scored.cards)

    scored, warnings = warned(split)
    text = " ".join(warnings["classify"])
    for phrase in (
        *("is far above", "dark 33% against 100%", "size (96 x 88 against 48 x 44)"),
        *("typical intensity", "7 of 7 test scans checked are unfamiliar"),
        *("The test part came with the data", "1 more test cases were seen in training"),
    ):
        assert phrase in text
    page = Report(model.bundle.manifest, audit, scored, "tests", warnings=warnings).shareable()
    assert "96 x 88 against 48 x 44" in page and "phantom-0" not in page
    assert warned(replace(split, test=split.train))[1] == {}


def test_the_reports_tables_hold_the_right_numbers():
    said, truth = np.eye(2)[[0, 0, 1, 1, 1]], np.eye(2)[[0, 1, 1, 1, 1]]
    first, second = confusion_table(["a", "b"], said, truth).rows
    assert first.cells == [1, 1, 0.5, pytest.approx(2 / 3), 1, 0]
    assert second.cells == [4, 0.75, 1, pytest.approx(6 / 7), 1, 3]
    dice = np.array([[0.9, np.nan], [0.2, 0.4]])
    *_, table = mask_exhibits("xy", {"Dice": dice, "IoU": dice / 2}, np.array([7, 3, 7]), "patient")
    assert table.columns == ["Patient", "x Dice", "x IoU", "y Dice", "y IoU"]
    assert [row[:2] for row in table.rows] == [
        (7, [0.2, 0.1, 0.4, 0.2]),
        (3, [0.9, 0.45, None, None]),
    ]
