import csv
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from datasets.dataset_files import add_scans, anatomy, audit, save
from tumorboard.datasets.audited import Audit, AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.datasets.options import SplitOptions
from tumorboard.datasets.splits import split_cases
from tumorboard.errors import TumorboardError
from tumorboard.scans import Channels, ScanSource

QUICK = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
PARTS = ("train", "validation", "test")
LABELS = st.sampled_from(["glioma", "Glioma", "none"])


def audit_of(rows):
    """An audit with no files behind it, from (name, patient number, label, part) rows."""
    cases = [
        AuditedCase(
            Case(name, ScanSource(name, ()), None, label, f"P{patient}", part),
            patient, False, (1, 1), None, (1, 1), None, (0, 1), b"", label,
        )
        for name, patient, label, part in rows
    ]  # fmt: skip
    return Audit("table", cases, (), None, Channels(names=("grey",)), 2, [], 0, 0, [], [], "")


def patients_of(sizes_by_label):
    people = [(label, size) for label, sizes in sizes_by_label.items() for size in sizes]
    return audit_of(
        (f"{patient}-{n}", patient, label, None)
        for patient, (label, size) in enumerate(people)
        for n in range(size)
    )


def names(split):
    return [[c.case.name for c in getattr(split, part)] for part in (*PARTS, "leaked")]


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Twelve pictures, each as a PNG and again as a JPEG."""
    folder = tmp_path_factory.mktemp("pictures")
    for picture in range(12):
        for suffix in ("png", "jpg"):
            save(folder / f"{picture}.{suffix}", anatomy(picture))
    return folder


TABLE_ROWS = st.lists(
    st.tuples(
        st.builds("{}.{}".format, st.integers(0, 11), st.sampled_from(["png", "jpg"])),
        LABELS,
        st.sampled_from(["", *"ABCDEFGHIJ"]),
        st.sampled_from(["", "train", "train", "validation", "test"]),
    ),
    min_size=4,
    max_size=14,
    unique_by=lambda row: row[0],
).filter(lambda rows: any(row[3] == "train" for row in rows))


def split_table(folder, rows, supplier, seed):
    header = ["image", "label", "patient", "split" if supplier == "table" else "unused"]
    table = write_table(folder / "index.csv", header, rows)
    file = None
    if supplier == "file":
        listed = [(row[0], row[3] or "train") for row in rows]
        file = write_table(folder / "split.csv", ["case", "split"], listed)
    return split_cases(audit(table), SplitOptions(file=file), seed)


@QUICK
@given(TABLE_ROWS, st.sampled_from([None, "table", "file"]), st.integers(0, 9))
def test_no_patient_or_copy_crosses_a_split(pictures, rows, supplier, seed):
    split = split_table(pictures, rows, supplier, seed)
    assert sorted(name for part in names(split) for name in part) == sorted(row[0] for row in rows)
    part_of = {}
    for part in PARTS:
        for audited in getattr(split, part):
            picture = audited.case.name.partition(".")[0]
            for identity in filter(None, (picture, audited.case.patient)):
                assert part_of.setdefault(identity, part) == part


@QUICK
@given(TABLE_ROWS, st.sampled_from(["table", "file"]), st.sampled_from(["GLIOMA", "Glioma", "new"]))
def test_test_labels_change_nothing_that_is_learned_from(pictures, rows, supplier, label):
    relabelled = [(row[0], label, *row[2:]) if row[3] == "test" else row for row in rows]
    before, after = (split_table(pictures, each, supplier, 0) for each in (rows, relabelled))
    assert (before.train, before.validation) == (after.train, after.validation)


AUDIT_ROWS = st.lists(
    st.tuples(
        st.text("=+-@' ,;\"aé\\", max_size=3).map("{}.png".format),
        st.integers(0, 12),
        LABELS,
        st.sampled_from([None, None, *PARTS]),
    ),
    min_size=1,
    max_size=30,
    unique_by=lambda row: row[0],
).filter(lambda rows: any(row[3] in (None, "train") for row in rows))


@QUICK
@given(AUDIT_ROWS)
@example([("1", 0, "a", None), ("2", 0, "b", "train"), ("3", 4, "b", "test"), ("4", 4, "b", None)])
def test_a_saved_split_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "split.csv"
    found = audit_of(rows)
    split = split_cases(found, SplitOptions(), seed=1)
    split.save(path)
    assert names(split_cases(found, SplitOptions(file=path), seed=2)) == names(split)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


@QUICK
@given(AUDIT_ROWS)
def test_neither_order_nor_group_numbers_matter(rows):
    found = audit_of(rows)
    turned = replace(found, cases=[replace(c, group=99 - c.group) for c in reversed(found.cases)])
    first, second = (names(split_cases(each, SplitOptions(), 0)) for each in (found, turned))
    assert list(map(sorted, first)) == list(map(sorted, second))


def test_each_part_gets_its_share_of_each_class():
    found = patients_of({"common": [*range(1, 21)] * 4, "rare": [1, 2, 3, 4] * 5})
    splits = [split_cases(found, SplitOptions(validation=0.1, test=0.2), seed) for seed in range(5)]
    for split in splits:
        for cases, share in ((split.validation, 0.1), (split.test, 0.2)):
            counts = Counter(c.case.label for c in cases)
            assert counts["common"] / 840 == pytest.approx(share, abs=0.01)
            assert counts["rare"] / 50 == pytest.approx(share, abs=0.03)
    assert len({tuple(names(split)[2]) for split in splits}) == 5


def test_small_classes_are_named():
    split = split_cases(patients_of({"big": [2] * 9, "one": [5], "two": [1, 1]}), SplitOptions(), 0)
    assert sum(c.case.label == "one" for c in split.train) == 5
    assert split.notes == [
        "Class 'one' has only one patient: it stays in training and is not scored.",
        "Class 'two' has no test cases.",
    ]


def test_copies_of_one_case_all_go_to_training(tmp_path):
    for number in range(8):
        save(tmp_path / f"a/{number}.png", anatomy(0))
    split = split_cases(audit(tmp_path), SplitOptions(), 0)
    assert list(map(len, names(split))) == [8, 0, 0, 0]
    assert "too few" in split.notes[0]


def test_a_test_folder_is_honoured_without_its_leaks(tmp_path):
    add_scans(tmp_path, *(f"Training/a/{n}.png" for n in range(7)), "Testing/b/clean.png")
    save(tmp_path / "Testing/a/copy.jpg", anatomy("Training/a/0.png"))
    split = split_cases(audit(tmp_path), SplitOptions(), 0)
    assert names(split)[2:] == [["Testing/b/clean.png"], ["Testing/a/copy.jpg"]]
    assert (len(split.train), len(split.validation)) == (6, 1)
    assert {one.case.label for one in split.train + split.validation} == {"a"}
    assert "Class 'b' has no training cases, so it cannot be learned." in split.notes


def test_a_split_file_may_list_only_the_held_out_patients(tmp_path):
    (tmp_path / "s.csv").write_text("Patient ID;Split\nP0;Test\nP1;val\nP9;test\n")
    split = split_cases(patients_of({"a": [2, 1, 1]}), SplitOptions(file=tmp_path / "s.csv"), 0)
    assert names(split) == [["2-0"], ["1-0"], ["0-0", "0-1"], []]
    assert "'P9'" in split.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,split\n0-0,fold1\n", "line 2: the split is 'fold1'"),
        ("case,split\nx,test\n", "names like '0-0'"),
        ("case,split\n0-0,test\n", "no training cases"),
        ("case\n0-0\n", "needs a header"),
    ],
)
def test_a_wrong_split_file(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(TumorboardError, match=message):
        split_cases(patients_of({"a": [1]}), SplitOptions(file=tmp_path / "s.csv"), 0)
