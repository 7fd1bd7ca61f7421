import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets.dataset_files import add_scans, audit
from tumorboard.datasets.names import class_key, class_spellings, is_healthy

FULL_WIDTH = "".join(chr(ord(letter) + 0xFEE0) for letter in "meningioma")


@pytest.mark.parametrize("odd", ["meningioma.", FULL_WIDTH, "meningioma\u200b", "Meningioma ."])
def test_an_odd_spelling_joins_its_class_even_if_it_is_commoner(tmp_path, odd):
    add_scans(tmp_path, "glioma/1.png", "meningioma/1.png", f"{odd}/2.png", f"{odd}/3.png")
    found = audit(tmp_path)
    assert found.class_counts == {"glioma": 1, "meningioma": 3}
    assert any("one class, 'meningioma'" in note for note in found.notes)


@pytest.mark.parametrize(
    "labels", [("no_tumor", "No tumor", "notumor", "no-tumor"), ("1", "1.0", "1E+00")]
)
def test_spellings_of_one_class(labels):
    assert len(set(class_spellings(labels, []).values())) == 1


def test_signs_and_numbers_tell_classes_apart():
    labels = [
        "T1C",
        "T1C+",
        "IDH-",
        "IDH+",
        "IDH",
        "1",
        "-1",
        "1.5",
        "15",
        ".5",
        "5",
        "10",
        ".",
        ",",
    ]
    assert class_spellings(labels, []) == {label: label for label in labels}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("aAb _-.1\uff41", min_size=1, max_size=5).filter(str.strip), max_size=6))
def test_spellings_do_not_depend_on_order(labels):
    spellings = class_spellings(labels, [])
    assert spellings == class_spellings(reversed(labels), [])
    assert all(class_key(typed) == class_key(chosen) for typed, chosen in spellings.items())


def test_healthy_classes():
    labels = ["no", "No tumour", "_NORMAL T1", "0", "yes", "nodule", "abnormal", "10", None]
    assert list(filter(is_healthy, labels)) == labels[:4]
