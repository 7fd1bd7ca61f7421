"""An answer in a notebook, and its saved mask."""

import base64
import io
import re
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from scans.scan_files import dicom_slices, reoriented, save_slices
from support.sandbox import PICTURES
from tumorboard import TumorboardError

RING = PICTURES / "scans/ring.png"


def shown_picture(answer):
    content = re.search(r'base64,([^"]+)', answer._repr_html_())[1]
    return np.array(Image.open(io.BytesIO(base64.b64decode(content))))


def tinted(picture):
    return picture.min(2) != picture.max(2)


def test_a_picture_s_answer_shows_its_class_and_its_mask(picture_model):
    answer = picture_model.predict(RING)
    assert f"<td>{answer.label}</td>" in answer._repr_html_()
    small = Image.fromarray(tinted(shown_picture(answer))).resize(answer.mask.shape[::-1])
    assert np.array_equal(small, answer.mask > 0)


def test_a_volume_is_shown_at_its_lesion_however_it_is_stored(volume_model, study):
    answer = volume_model.predict(study)
    assert f"{answer.lesions['whole_tumour']['volume_ml']:.2f} mL" in answer._repr_html_()
    turned = {
        name: nibabel.Nifti1Image(*reoriented(np.asarray(image.dataobj), image.affine, "SLA"))
        for name, image in zip(study, map(nibabel.load, study.values()), strict=True)
    }
    picture = shown_picture(answer)
    assert np.array_equal(picture, shown_picture(volume_model.predict(turned)))
    to_the_right = nibabel.affines.apply_affine(
        answer.grid.affine, [np.argwhere(answer.mask).mean(0), np.divide(answer.mask.shape, 2)]
    )[:, 0]
    on_the_left = np.argwhere(tinted(picture))[:, 1].mean() < picture.shape[1] / 2
    assert on_the_left == (to_the_right[0] > to_the_right[1])


def test_names_stay_text_and_the_warning_comes_first(picture_model):
    name = "<script>x</script>"
    answer = replace(picture_model.predict(RING), input=name, label=name, review_reasons=(name,))
    page = replace(answer, mask_labels={1: name})._repr_html_()
    assert "<script>" not in page and page.count("&lt;script&gt;") == 4
    assert page.index("Needs review") < page.index("<img") < page.index("Class")


def test_a_region_that_cannot_be_assessed_is_not_called_absent(picture_model):
    untold = {
        "lesions": {},
        "not_assessable": {"enhancing": "Why."},
        "missing_sequences": ("t1ce",),
    }
    page = replace(picture_model.predict(RING), **untold)._repr_html_()
    assert "<th>enhancing</th><td>not assessable. Why.</td>" in page and "<td>t1ce</td>" in page


def test_a_pooled_answer_has_no_picture_and_no_mask(picture_model, tmp_path):
    pooled = picture_model.pool([picture_model.predict(RING)])
    assert pooled.label in pooled._repr_html_() and "<img" not in pooled._repr_html_()
    with pytest.raises(TumorboardError, match="no mask"):
        pooled.save_mask(tmp_path / "mask.png")


@pytest.mark.parametrize("name", ["new/mask.nii.gz", "MASK.NII"])
def test_a_volume_s_mask_is_saved_on_its_grid(volume_model, study, tmp_path, name):
    answer = volume_model.predict(study)
    answer.save_mask(tmp_path / name)
    saved = nibabel.load(tmp_path / name)
    assert np.array_equal(saved.dataobj, answer.mask)
    assert np.array_equal(saved.affine, nibabel.load(study["t1"]).affine)
    with pytest.raises(TumorboardError, match=r"End the name with \.nii\.gz"):
        answer.save_mask(tmp_path / "mask.png")


def test_a_dicom_scan_saves_a_seg_and_shows_nothing_of_its_header(picture_model, tmp_path):
    voxels = np.array(Image.open(RING), np.uint16).T[..., None]
    slices = dicom_slices(voxels, np.diag([-1.0, -1, 1, 1]), PatientName="Doe^Jane")
    answer = picture_model.predict(save_slices(tmp_path / "series", slices)[0].read_bytes())
    assert "Doe^Jane" not in repr(answer) + answer._repr_html_() and answer.label in repr(answer)
    answer.save_mask(tmp_path / "mask.dcm")
    answer.save_mask(tmp_path / "mask.png")
    assert pydicom.dcmread(tmp_path / "mask.dcm").pixel_array.sum() == answer.mask.sum() > 0
    assert np.array_equal(np.array(Image.open(tmp_path / "mask.png")) > 0, answer.mask)
