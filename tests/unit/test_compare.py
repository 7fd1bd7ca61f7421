import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

import tumorboard
from scans.heads import LESION, SIGNAL, STILL, grid, image, lesion, moved, write_study
from scans.scan_files import read, write_dicom_series
from tumorboard.cli import main
from tumorboard.comparison.changes import RegionMask, region_change
from tumorboard.comparison.text import summary_of
from tumorboard.scans.geometry import placed_grid

RELEASED = Path(__file__).parents[1] / "released/format_1"
MOVEMENT = moved((5, -2, 3), (4, -8, 6))
FIRST, SECOND = grid((2, 2, 2)), grid((-2, 2, 3), (7, 0, -4))
COARSE = grid((3, 3, 4))


def changes(before, after, second=SECOND):
    return region_change(
        RegionMask(lesion(FIRST, lesions=before), placed_grid(*FIRST), MOVEMENT),
        RegionMask(
            lesion(second, MOVEMENT, lesions=after), placed_grid(*second), np.linalg.inv(MOVEMENT)
        ),
    )


def test_lesions_are_matched_across_grids_and_positions():
    grown, gone, new = (22, 18, 9), (-30, -20, 0), (-20, 35, -10)
    region = changes([(grown, 16), (gone, 9)], [(grown, 20), (new, 12)])
    assert [one.status for one in region.lesions] == ["matched", "new", "vanished"]
    first, second, third = region.lesions
    assert first.volume_change_percent == pytest.approx(100 * (1.25**3 - 1), abs=6)
    assert first.product_change_percent == pytest.approx(100 * (1.25**2 - 1), abs=12)
    assert (second.before, second.volume_change_percent) == (None, None)
    assert (third.after, third.volume_change_percent) == (None, -100)
    assert region.after_ml == pytest.approx(4.19 * (2**3 + 1.2**3), rel=0.03)


def test_lesions_that_merge_are_one_and_a_new_neighbour_is_new():
    (merged,) = changes([((-10, 0, 0), 7), ((10, 0, 0), 7)], [((0, 0, 0), 18)]).lesions
    assert (merged.status, merged.parts) == ("matched", (2, 1))
    assert "pieces 2 to 1" in summary_of(merged)
    neighbours = changes([((0, 0, 0), 20)], [((0, 0, 0), 10), ((27, 0, 0), 5)]).lesions
    assert [one.status for one in neighbours] == ["matched", "new"]


def test_a_small_lesion_that_shifted_off_itself_is_still_matched():
    assert [one.status for one in changes([((0, 0, 0), 3)], [((7, 0, 0), 3)]).lesions] == [
        "matched"
    ]


def test_a_lesion_outside_the_other_study_has_not_vanished():
    region = changes([((0, 0, 35), 8)], [], grid((2, 2, 3), sides=(176, 208, 40)))
    assert [(one.status, one.volume_change_percent) for one in region.lesions] == [
        ("out of view", None)
    ]
    assert region.volume_change_percent is None


def test_two_empty_masks_have_no_change():
    region = changes([], [])
    assert (region.lesions, region.after_ml, region.volume_change_percent) == ((), 0, None)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return shutil.copytree(RELEASED / "volumes/store", tmp_path_factory.mktemp("model") / "store")


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies") / "before"
    return write_study(folder, dict.fromkeys(SIGNAL, (COARSE, STILL)))


def test_the_command_measures_growth_and_draws_it(store, before, tmp_path, capsys):
    placements = dict.fromkeys(SIGNAL, (grid((3, 3, 4), (6, 0, 0)), MOVEMENT))
    after = write_study(tmp_path / "after", placements, lesions=[(LESION[0], 1.2 * LESION[1])])
    assert not main(["compare", str(store), str(before), str(after), "--out", str(tmp_path / "o")])
    saved = json.loads((tmp_path / "o/comparison.json").read_text())
    np.testing.assert_allclose(saved["movement"], np.linalg.inv(MOVEMENT), atol=0.6)
    largest = saved["regions"]["whole_tumour"]["lesions"][0]
    assert (largest["status"], largest["after"]["side"]) == ("matched", "right")
    assert largest["volume_change_percent"] == pytest.approx(100 * (1.2**3 - 1), abs=20)
    assert f"{largest['volume_change_percent']:+.1f}% in volume" in capsys.readouterr().out
    assert read(tmp_path / "o/after-mask.nii.gz").grid.shape == placements["t1"][0][0]

    picture = np.array(Image.open(io.BytesIO((tmp_path / "o/comparison.png").read_bytes())))
    outlined = (picture[48:448] == (230, 159, 0)).all(-1).reshape(400, 2, 400)
    earlier, later = (np.argwhere(outlined[:, column]) for column in range(2))
    assert len(earlier) < len(later)
    assert (np.median(earlier, 0) < 200).all()  # anterior is up, and the patient's right is left
    np.testing.assert_allclose(np.median(earlier, 0), np.median(later, 0), atol=12)


def test_another_brain_is_refused_unless_told(store, before, tmp_path):
    placements = dict.fromkeys(SIGNAL, (COARSE, STILL))
    other = write_study(tmp_path / "other", placements, patient=1, lesions=[((-20, -20, 0), 22)])
    with pytest.raises(tumorboard.TumorboardError, match="look like different patients"):
        tumorboard.compare(store, before, other)
    told = tumorboard.compare(store, before, other, different_patients=True)
    assert "the earlier study to the later is doubtful" in told.review_reasons[0]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"PatientID": "P008", "StudyDate": "20240601"}, "different patients, by their PatientID"),
        ({"StudyDate": "20231231"}, "the first was made after the second"),
    ],
)
def test_dicom_of_two_patients_or_in_the_wrong_order_is_refused(store, tmp_path, tags, message):
    scans = []
    for name, own in (("a", {"StudyDate": "20240101"}), ("b", tags)):
        own = own | {"StudyInstanceUID": uid.generate_uid()}
        scans.append(
            read(write_dicom_series(tmp_path / name, image("t1", COARSE), COARSE[1], **own))
        )
    with pytest.raises(tumorboard.TumorboardError, match=message) as refusal:
        tumorboard.compare(store, *scans)
    assert "P00" not in str(refusal.value)


def test_pictures_are_refused(store):
    picture = RELEASED / "pictures/scans/ring.png"
    with pytest.raises(tumorboard.TumorboardError, match=r"ring\.png: it cannot be aligned"):
        tumorboard.compare(store, picture, picture)
