import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from datasets.dataset_files import PICTURE, add_scans, audit, column, problem_kinds
from tumorboard.datasets import outline_files
from tumorboard.datasets.outline_masks import draw_mask
from tumorboard.errors import ScanError, TumorboardError

XS, YS = [10, 70, 70, 30, 30, 10], [5, 5, 15, 15, 40, 40]
POLYGON = {"name": "polygon", "all_points_x": XS, "all_points_y": YS}
FLAT = [value for point in zip(XS, YS, strict=True) for value in point]
SQUARE = [12, 7, 20, 7, 20, 11, 12, 11]
ELL = np.zeros(PICTURE, np.uint8)
ELL[5:15, 10:70] = ELL[5:40, 10:30] = 1
PACKED = "id0S1o0" + "0" * 38 + "WOi0" + "0" * 77 + "[a1"  # ELL as pycocotools encodes it


def via(name, *shapes, attributes=None):
    regions = [{"shape_attributes": s, "region_attributes": attributes or {}} for s in shapes]
    return {f"{name}-1": {"filename": name, "size": -1, "regions": regions}}


def coco(annotations, categories=("tumour",), size=PICTURE):
    """`annotations` maps a file name to its (category, segmentation) pairs."""
    return {
        "images": [
            {"id": at, "file_name": name, "height": size[0], "width": size[1]}
            for at, name in enumerate(annotations)
        ],
        "annotations": [
            {"image_id": at, "category_id": categories.index(category), "segmentation": shape}
            for at, listed in enumerate(annotations.values())
            for category, shape in listed
        ],
        "categories": [{"id": at, "name": name} for at, name in enumerate(categories)],
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def masks(found):
    return {n: np.array(Image.open(path)) for n, path in column(found, "mask").items() if path}


def run_lengths(mask):
    edges = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=0))
    return {"size": mask.shape, "counts": np.diff([0, *edges, mask.size]).tolist()}


@pytest.mark.parametrize(
    "content",
    [
        via("a.png", POLYGON),
        {"_via_settings": {}, "_via_img_metadata": via("a.png", POLYGON)},
        {"a": {"filename": "a.png", "regions": {"0": {"shape_attributes": POLYGON}}}},
        coco({"a.png": [("tumour", [FLAT])]}),
        coco({"C:\\scans\\A.PNG": [("tumour", FLAT)]}),
        coco({"a.png": [("tumour", run_lengths(ELL))]}),
        coco({"a.png": [("tumour", {"size": PICTURE, "counts": PACKED})]}),
    ],
)
def test_an_outline_becomes_its_mask(tmp_path, content):
    add_scans(tmp_path, "images/a.png")
    write(tmp_path / "annotations/drawn.json", content)
    found = audit(tmp_path)
    assert (found.layout, found.task, found.problems, found.skipped) == (
        "outlines",
        "segment",
        [],
        0,
    )
    assert np.array_equal(masks(found)["images/a.png"], ELL)
    assert audit(tmp_path).fingerprint == found.fingerprint


def test_an_ellipse_turns_clockwise():
    ellipse = {"name": "ellipse", "cx": 50, "cy": 30, "rx": 25, "ry": 6, "theta": np.pi / 4}
    mask = draw_mask([(ellipse, 1), ({"name": "circle", "cx": 10, "cy": 55, "r": 8}, 2)], PICTURE)
    assert (mask[45, 65], mask[15, 65], mask[55, 10]) == (1, 0, 2)
    assert np.bincount(mask.ravel())[1:] == pytest.approx([np.pi * 150, np.pi * 64], rel=0.04)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.sampled_from(["polygon", "circle", "1", "o"]),
        lambda inner: (
            st.lists(inner, max_size=6)
            | st.dictionaries(st.sampled_from([*POLYGON, "counts", "size", "cx", "cy", "r"]), inner)
        ),
    )
)
def test_any_shape_is_drawn_or_refused(shape):
    try:
        assert draw_mask([(shape, 1)], PICTURE).any()
    except ScanError as error:
        assert "outline" in str(error)


def test_regions_are_taken_by_name_across_files(tmp_path):
    for part, categories in (("train", ("oedema", "core")), ("test", ("Core", "oedema"))):
        add_scans(tmp_path, f"{part}/a.png", f"{part}/b.png")
        drawn = [(min(categories), [SQUARE]), ("oedema", [FLAT])]
        content = coco({"a.png": drawn, "b.png": []}, categories)
        write(tmp_path / f"annotations/instances_{part}2017.json", content)
    found = audit(tmp_path)
    assert (found.mask_scheme.labels, found.problems) == ({1: "core", 2: "oedema"}, [])
    expected = 2 * ELL
    expected[7:11, 12:20] = 1
    for part in ("train", "test"):
        assert np.array_equal(masks(found)[f"{part}/a.png"], expected)
        assert not masks(found)[f"{part}/b.png"].any()


def test_outlined_copies_beside_class_folders(tmp_path):
    add_scans(tmp_path, "yes/1.png", "yes/2.png", "yes/3.png", "no/1.png", "pred/1.png")
    for number, part in ((1, "TRAIN"), (2, "TEST")):
        write(tmp_path / f"set35/{part}/drawn.json", via(f"{number}.png", POLYGON))
        shutil.copy(tmp_path / f"yes/{number}.png", tmp_path / f"set35/{part}")
    write(tmp_path / "set35/all.json", via("1.png", POLYGON) | via("2.png", POLYGON))
    found = audit(tmp_path)
    assert (found.class_counts, found.problems, found.patients) == ({"no": 1, "yes": 3}, [], None)
    assert list(column(found, "part").values()) == [None, "train", "test", None]
    assert list(masks(found)) == ["yes/1.png", "yes/2.png"]


def test_outlines_of_some_pictures_in_class_folders(tmp_path):
    add_scans(tmp_path, "yes/1.png", "yes/2.png", "no/1.png")
    write(tmp_path / "drawn.json", via("yes/1.png", POLYGON) | via("yes/2.png"))
    found = audit(tmp_path)
    assert (found.class_counts, list(masks(found))) == ({"no": 1, "yes": 2}, ["yes/1.png"])


def test_a_lost_picture_is_not_found_in_another_folder(tmp_path):
    add_scans(tmp_path, "P01/1.png", "P02/2.png")
    write(tmp_path / "P01/drawn.json", via("1.png", POLYGON) | via("2.png", POLYGON))
    write(tmp_path / "more.json", via("P01/2.png", POLYGON))
    assert problem_kinds(audit(tmp_path)) == {
        "P01/drawn.json (2.png)": "missing_image",
        "more.json (P01/2.png)": "missing_image",
        "P02/2.png": "missing_mask",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (via("b.png", {"name": "rect", "x": 1, "y": 1, "width": 9, "height": 9}), "'rect'"),
        (via("b.png", POLYGON | {"all_points_x": [3 * x for x in XS]}), "outside this picture"),
        (via("b.png", POLYGON | {"all_points_x": XS[1:]}), "malformed"),
        (coco({"b.png": [("tumour", [[v / 200 for v in FLAT]])]}), "no pixel"),
        (coco({"b.png": [("tumour", [FLAT])]}, size=(512, 512)), "another size"),
        (coco({"b.png": [("tumour", [FLAT]), ("tumour", [])]}), "a box but no outline"),
        (
            via("b.png", POLYGON) | via("B.png", POLYGON | {"all_points_y": [y + 3 for y in YS]}),
            "two different",
        ),
    ],
)
def test_a_bad_outline_costs_only_its_picture(tmp_path, content, cause):
    add_scans(tmp_path, "a.png", "b.png")
    write(tmp_path / "good.json", via("a.png", POLYGON, attributes={"label": "tumour"}))
    write(tmp_path / "bad.json", content)
    found = audit(tmp_path)
    assert (list(masks(found)), problem_kinds(found)) == (["a.png"], {"b.png": "bad_mask"})
    assert cause in found.problems[0].cause


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(via("a.png", POLYGON))[:-9], "not valid JSON"),
        (json.dumps(coco({"a.png": [("tumour", [])]})), "boxes but no outlines"),
        ('{"images": [{"id": 1}], "annotations": []}', r"images\.0\.file_name"),
        (" " * 2000, "past the limit"),
    ],
    ids=["cut", "boxes", "field", "large"],
)
def test_an_unreadable_file_of_outlines_is_named(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(outline_files, "MAX_OUTLINE_BYTES", 1000)
    add_scans(tmp_path, "a.png")
    (tmp_path / "drawn.json").write_text(text)
    with pytest.raises(TumorboardError, match=rf"drawn\.json: .*{message}"):
        audit(tmp_path)
