"""A model of pictures, run through a volume."""

import numpy as np
import pytest
from PIL import Image

from scans.scan_files import reoriented
from support.sandbox import PICTURES
from tumorboard import TumorboardError
from tumorboard.inference.slices import ALWAYS_A_LESION

RING = np.array(Image.open(PICTURES / "scans/ring.png"))[:, 3:]
SLICES = [np.zeros_like(RING), RING, np.roll(RING, 1, 0), np.zeros_like(RING), np.zeros_like(RING)]
VOLUME = np.stack(SLICES).T
# Columns run to the patient's left, and rows to the back or downward, as on a screen.
AFFINES = {
    "axial": np.diag([-1.0, -1, 5, 1]),
    "coronal": np.array([[-1.0, 0, 0, 0], [0, 0, 5, 0], [0, -1, 0, 0], [0, 0, 0, 1]]),
    "sagittal": np.array([[0, 0, 5, 0], [-1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]]),
}


@pytest.mark.parametrize("plane", AFFINES)
@pytest.mark.parametrize("codes", ["RAS", "SLA", "PIR"])
def test_each_slice_gets_the_mask_of_its_picture(picture_model, plane, codes):
    pictures = [picture_model.predict(one) for one in SLICES[1:3]]
    expected = np.zeros_like(VOLUME)
    expected[..., 1:3] = np.stack([one.mask for one in pictures]).T
    array, affine = reoriented(VOLUME, AFFINES[plane], codes)
    answer = picture_model.predict(array, affine=affine, slices=plane)
    assert np.array_equal(answer.mask, reoriented(expected, AFFINES[plane], codes)[0])
    assert answer.probabilities == pytest.approx(picture_model.pool(pictures).probabilities)
    (measures,) = answer.lesions.values()
    assert measures["count"] == 1
    assert measures["volume_ml"] == pytest.approx(expected.sum() * 5 / 1000)


def test_maps_lie_on_the_volume_and_the_model_s_blind_spot_is_named(picture_model):
    answer = picture_model.predict(VOLUME, spacing=(1, 1, 5), slices=True, explain=True)
    alone = picture_model.predict(RING, explain=True)
    assert np.allclose(answer.grad_cam[..., 1].T, alone.grad_cam)
    assert np.allclose(answer.uncertainty_map[..., 1].T, alone.uncertainty_map)
    assert ALWAYS_A_LESION in answer.review_reasons
    assert {f"On 2 of its slices: {why}" for why in alone.review_reasons} < {*answer.review_reasons}
    assert "2 axial slices" in answer.notes[-1]


def test_it_is_done_only_when_asked_and_only_by_a_model_of_pictures(picture_model, volume_model):
    with pytest.raises(TumorboardError, match="3D volume"):
        picture_model.predict(VOLUME, spacing=(1, 1, 5))
    with pytest.raises(TumorboardError, match="whole volumes"):
        volume_model.predict(VOLUME, spacing=(1, 1, 5), slices=True)
    with pytest.raises(TumorboardError, match="Did you mean 'sagittal'"):
        picture_model.predict(VOLUME, spacing=(1, 1, 5), slices="saggital")
    with pytest.raises(TumorboardError, match="slices is blank"):
        picture_model.predict(0 * VOLUME + np.arange(5), spacing=(1, 1, 5), slices=True)
    assert picture_model.predict(RING, slices=True).mask.shape == RING.shape
