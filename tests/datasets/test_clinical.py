import zipfile

import pytest
from openpyxl import Workbook

from datasets.dataset_files import add_masks, add_scans, audit, column, problem_kinds
from tumorboard.errors import TumorboardError
from tumorboard.tasks import Classification

FOLDERS = ("TCGA_CS_1_19960909", "TCGA_CS_1_19970101", "TCGA_CS_12_19970222", "TCGA_DU_7_20000101")
ROWS = [
    ("Patient", "Diagnosis", "RNASeqCluster", "Site"),
    ("TCGA_CS_1", "glioma", 2, "CS"),
    ("TCGA-CS-12", "glioma", 1, "CS"),
    ("TCGA_DU_7", "glioma", None, "DU"),
    ("TCGA_HT_9", "glioma", 4, "HT"),
]


def write(path, rows=ROWS):
    if path.suffix == ".xlsx":
        book = Workbook()
        book.active.append(["Read me first"])
        sheet = book.create_sheet()
        for row in [("Our cohort",), (), *rows]:
            sheet.append(row)
        book.save(path)
    else:
        path.write_text("\n".join(";".join(str(cell or "") for cell in row) for row in rows))
    return path


@pytest.fixture
def scans(tmp_path):
    add_scans(tmp_path / "lgg", *(f"{name}/{name}_1.png" for name in FOLDERS))
    return tmp_path / "lgg"


@pytest.fixture
def masked(scans):
    add_masks(scans, *(f"{name}/{name}_1_mask.png" for name in FOLDERS))
    return scans


@pytest.mark.parametrize("name", ["data.csv", "data.xlsx"])
def test_ids_without_the_folders_dates_are_joined_and_masks_are_kept(masked, name):
    write(masked / name)
    found = audit(masked, label_column="rnaseq cluster")
    assert (found.task, found.problems, found.skipped) == ("classify+segment", [], 0)
    assert [*column(found, "label").values()] == ["2", "2", "1", None]
    assert [*column(found, "patient").values()] == [*["TCGA_CS_1"] * 2, "TCGA-CS-12", "TCGA_DU_7"]
    assert [one["Site"] for one in column(found, "columns").values()] == ["CS", "CS", "CS", "DU"]
    assert "1 patient(s) in it have no scan, such as 'TCGA_HT_9'." in found.notes
    task = Classification.learnable(found, [one.case for one in found.cases])
    assert task.headline == "accuracy_pooled_by_patient"


@pytest.mark.parametrize("unknown", [None, "NA", "[Not Available]", "#N/A"])
def test_without_masks_a_patient_with_no_value_is_reported(scans, tmp_path, unknown):
    table = write(tmp_path / "elsewhere.csv", [*ROWS[:3], ("TCGA_DU_7", "", unknown)])
    found = audit(scans, label_column="RNASeqCluster", clinical_file=table)
    assert found.class_counts == {"1": 1, "2": 2}
    assert [*problem_kinds(found).values()] == ["missing_label"]


def test_the_table_may_be_given_as_the_data(masked):
    found = audit(write(masked / "data.xlsx"), label_column="Site")
    assert found.class_counts == {"CS": 3, "DU": 1} and found.mask_scheme


def test_without_a_label_column_only_the_other_columns_are_joined(masked, tmp_path):
    found = audit(masked, clinical_file=write(tmp_path / "table.csv"))
    assert (found.task, found.patients) == ("segment", 3)
    assert found.cases[0].case.columns["RNASeqCluster"] == "2"


def test_a_patient_with_no_row_does_not_take_one_by_a_slices_number(tmp_path):
    add_scans(tmp_path, "1/1.png", "2/1.png", "21/2.png")
    write(tmp_path / "t.csv", [("Number", "IDH"), (1, "mutant"), (2, "wild")])
    with pytest.raises(TumorboardError, match="no column headed 'patient'"):
        audit(tmp_path, label_column="IDH")
    write(tmp_path / "t.csv", [("BraTS21ID", "IDH"), (1, "mutant"), (2, "wild")])
    found = audit(tmp_path, label_column="IDH")
    assert column(found, "label") == {"1/1.png": "mutant", "2/1.png": "wild"}
    assert problem_kinds(found) == {"21/2.png": "missing_label"}


def test_rows_that_disagree_label_nothing(masked):
    write(masked / "data.csv", [*ROWS, ("TCGA_CS_12", "glioma", 3), ROWS[1]])
    found = audit(masked, label_column="RNASeqCluster")
    assert found.class_counts == {"2": 2} and "lines 3, 6" in found.problems[0].cause


def test_a_list_of_scans_takes_its_label_from_any_column_or_from_another_table(scans):
    listed = [(f"{name}/{name}_1.png", name[:-9], name[-8:-5]) for name in FOLDERS]
    write(scans / "index.csv", [("image", "patient", "Decade"), *listed])
    write(scans / "data.csv")
    by_scan, by_patient = (audit(scans, label_column=name) for name in ("Decade", "Site"))
    assert (by_scan.class_counts, by_patient.classes) == ({"199": 3, "200": 1}, ("CS", "DU"))
    assert [one.cases[0].case.patient_label for one in (by_scan, by_patient)] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "IDH"}, "data.csv: it starts with 'Patient;.*header row with 'IDH'"),
        ({"label_column": "Diagnosis", "patient_column": "Site"}, "Its ids are 'CS', 'DU', 'HT'"),
        ({"clinical_file": "lost.xlsx"}, "lost.xlsx: there is no such file"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(masked, options, message):
    write(masked / "data.csv")
    with pytest.raises(TumorboardError, match=message):
        audit(masked, **options)


def test_a_csv_is_preferred_to_the_workbook_that_it_was_saved_from(scans):
    for name, label in (("index.xlsx", "old"), ("index.csv", "new")):
        write(scans / name, [("image", "label"), (f"{FOLDERS[0]}_1.png", label)])
        assert audit(scans).classes == (label,)


def test_a_damaged_or_huge_workbook_is_refused(scans):
    (scans / "cut.xlsx").write_bytes(write(scans / "whole.xlsx").read_bytes()[:-200])
    with zipfile.ZipFile(scans / "huge.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(51_000_000))
    for name, message in (("cut.xlsx", "cannot be read as a workbook"), ("huge.xlsx", "too large")):
        with pytest.raises(TumorboardError, match=f"{name}: .*{message}"):
            audit(scans / name)
