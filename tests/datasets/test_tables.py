import unicodedata

import pytest

from datasets.dataset_files import add_masks, add_scans, audit, column, problem_kinds
from tumorboard.datasets.table import as_spreadsheet_text
from tumorboard.errors import TumorboardError

CLEAN = (
    "image,mask,label,patient\n"
    "images/a.png,masks/a.png,NA,007\n"
    "images/b é.png,masks/b é.png,None,7\n"
)


@pytest.fixture
def data(tmp_path):
    add_scans(tmp_path, "images/a.png", "images/b é.png")
    add_masks(tmp_path, "masks/a.png", "masks/b é.png")
    return tmp_path


def audit_table(data, text, encoding="utf-8"):
    (data / "index.csv").write_bytes(text.encode(encoding))
    return audit(data)


def test_ids_and_classes_are_kept_as_typed(data):
    found = audit_table(data, CLEAN)
    assert (found.layout, found.classes) == ("table", ("NA", "None"))
    assert list(column(found, "patient").values()) == ["007", "7"]
    assert audit(data / "index.csv").fingerprint == found.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our scans, 2024\n\n" + CLEAN + ",,,\n",
        CLEAN.replace("image,mask,label,patient", "Image Path,MASK,Class,Patient_ID"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("images/", "C:\\Users\\me\\images\\"),
        CLEAN.replace("images/", "").replace("masks/", "").replace(".png", ""),
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_table_as_others_save_it(data, text):
    clean = audit_table(data, CLEAN)
    found = audit_table(data, text)
    assert found.problems == []
    assert [c.case for c in found.cases] == [c.case for c in clean.cases]


def test_spellings_of_a_class_are_one_class(data):
    add_scans(data, "c.png")
    text = 'image,label\nimages/a.png,Glioma\nimages/b é.png,glioma\nc.png,"glioma "\n'
    found = audit_table(data, text)
    assert found.class_counts == {"glioma": 3}
    assert any("holds masks" in note for note in found.notes)


@pytest.mark.parametrize("typed", ["1200.0", "1,200", "1.200", "1\xa0200", "\uff11200"])
def test_a_formatted_id_is_the_same_patient(data, typed):
    (data / "train.csv").write_text("image,label,patient\nimages/a.png,x,1200\n")
    (data / "test.csv").write_text(f'image,label,patient\nimages/b é.png,x,"{typed}"\n', "utf-8")
    found = audit(data)
    assert (found.patients, found.leaks) == (1, ["images/b é.png"])
    assert f"'{typed}' for '1200'" in found.notes[0]


def test_an_id_that_a_spreadsheet_rounded_is_reported(data):
    found = audit_table(data, CLEAN.replace(",007", ",1.23457E+11"))
    assert problem_kinds(found) == {"index.csv, line 2": "bad_row"}


def test_every_bad_row_is_listed(data):
    rows = ["lost/a.png,,x,1", "images/a.png,masks/c.png,x,1", ",,x,1", "images/a.png,,x,y,1"]
    found = audit_table(data, CLEAN + "\n".join(rows))
    assert problem_kinds(found) == {
        "lost/a.png": "missing_file",
        "masks/c.png": "missing_file",
        "index.csv, line 6": "bad_row",
        "index.csv, line 7": "bad_row",
    }


def test_a_scan_listed_on_both_sides_is_a_leak(data):
    found = audit_table(data, "image,label,split\nimages/a.png,x,Test\nimages/a.png,x,training\n")
    assert column(found, "part") == {"images/a.png": "train", "images/a.png (2)": "test"}
    assert found.leaks == ["images/a.png (2)"]


def test_a_table_for_each_part(data):
    (data / "train.csv").write_text("image,label\nimages/a.png,masks/a.png\n")
    (data / "test.csv").write_text("image,label\nimages/b é.png,masks/b é.png\n", "utf-8")
    found = audit(data)
    assert (found.task, found.part_counts) == ("segment", {"train": 1, "test": 1})


def test_two_tables_are_not_chosen_between(data):
    (data / "old.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(TumorboardError, match=r"index\.csv, old\.csv"):
        audit_table(data, CLEAN)


def test_a_column_for_each_sequence(tmp_path):
    add_scans(tmp_path, "x.nii", "y.nii")
    found = audit_table(tmp_path, "FLAIR,T1c,label\nx.nii,y.nii,a\n")
    assert [(p.channel, p.files[0].name) for p in found.cases[0].case.source.parts] == [
        ("t1ce", "y.nii"),
        ("flair", "x.nii"),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (CLEAN, "cp1252", "CSV UTF-8"),
        ("picture,kind\na,b\n", "utf-8", "starts with 'picture,kind'"),
        ("image,label,label\na,b,c\n", "utf-8", "two columns"),
        (CLEAN.replace("NA", '"NA'), "utf-8", "quotation marks"),
    ],
)
def test_an_unreadable_table_is_never_passed_over_silently(data, text, encoding, message):
    assert any(message in note for note in audit_table(data, text, encoding).notes)
    with pytest.raises(TumorboardError, match=message):
        audit(data / "index.csv")


def test_formulas_become_text():
    cells = ["=1+1", "+a", "-a", "@a", "a=b"]
    assert list(map(as_spreadsheet_text, cells)) == ["'=1+1", "'+a", "'-a", "'@a", "a=b"]
