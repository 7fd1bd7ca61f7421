"""What is drawn, judged by the pixels on the screen."""

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import tumorboard
from page.serve import released
from page.steps import (
    PHONE,
    PICTURES,
    STUDY,
    answered,
    choose,
    correlation,
    downloaded,
    on_screen,
    plane_on_screen,
    rows_of,
)
from released.study_phantoms import AFFINE, draw_study
from scans.scan_files import reoriented, write_dicom_series, write_nifti

AXES = ("sagittal", "coronal", "axial")


def crosshair(page):
    """From zero, to the right, forward and up."""
    return tuple(int(page.input_value(f"#{axis}")) - 1 for axis in AXES)


def axial(volume, number):
    """As a radiologist sees a phantom, whose axes run left, backward and up."""
    return volume[:, :, number].T


def coloured_pixels(page):
    return np.count_nonzero(np.ptp(on_screen(page)[2:-2, 2:-2], axis=-1) > 30)


def colour_of(swatch):
    style = swatch.evaluate("one => one.style.background")
    return [int(part) for part in style.removeprefix("rgb(").removesuffix(")").split(",")]


def test_a_study_is_shown_whole_and_true_to_its_table(page, url_of, tmp_path):
    images, _ = draw_study(100)
    expected = tumorboard.load(released("volumes")).predict(STUDY)
    files = [  # in another axis order, which must change nothing on screen
        write_nifti(tmp_path / f"case7_{name}.nii.gz", *reoriented(one.astype("i2"), AFFINE, "SRP"))
        for name, one in images.items()
    ]
    answered(page, url_of("volumes"), files)

    assert page.inner_text("#name") == "case7" and page.is_hidden("#sides")
    assert [page.get_attribute(f"#{axis}", "max") for axis in AXES] == ["36", "44", "26"]
    x, y, z = crosshair(page)
    assert (35 - x, 43 - y, z) == expected.each_lesion["whole_tumour"][0].centre_voxel
    page.fill("#opacity", "1")
    swatches = [colour_of(one) for one in page.locator("#legend .swatch").all()]
    picture = on_screen(page)
    height, width = picture.shape[:2]
    beside = picture[:, 2 * width // 3 :]
    for plane in (picture[:, : 3 * width // 5], beside[: height // 2], beside[height // 2 :]):
        assert (plane == swatches[0]).all(-1).any()

    choose(page, "#plane", "Axial")
    shown, mask = plane_on_screen(page, 44, 36), axial(expected.mask, z)
    regions = {"whole_tumour": (1, 2, 4), "tumour_core": (1, 4), "enhancing": (4,)}
    rows = page.locator("#regions tr:not(.lesions)").all()
    for row, text, (region, values) in zip(
        rows, page.locator("#legend li").all_inner_texts(), regions.items(), strict=True
    ):
        assert text.startswith(row.locator("th").inner_text())
        volume = float(row.locator("td").first.inner_text().removesuffix(" mL"))
        assert volume == pytest.approx(expected.lesions[region]["volume_ml"], abs=0.06)
        colours = [colour_of(one) for one in row.locator(".swatch").all()]
        coloured = (shown[:, :, None] == colours).all(-1).any(-1)
        coloured[43 - y], coloured[:, 35 - x] = (
            (one := np.isin(mask, values))[43 - y],
            one[:, 35 - x],
        )
        assert one.sum() > 4 and (coloured == one).all()

    page.fill("#opacity", "0")
    page.fill("#sagittal", "1")
    page.fill("#coronal", "1")
    for name, title in {"t1": "T1", "t1ce": "T1c", "t2": "T2", "flair": "FLAIR"}.items():
        choose(page, "#sequence", title)
        shown = plane_on_screen(page, 44, 36)[3:-3, 3:-3]
        alike = {key: correlation(shown, axial(one, z)[3:-3, 3:-3]) for key, one in images.items()}
        assert max(alike, key=alike.get) == name and alike[name] > 0.9
    page.fill("#white", "500")
    assert plane_on_screen(page, 44, 36)[3:-3, 3:-3].mean() > 1.3 * shown.mean()
    page.fill("#axial", "1")
    assert not plane_on_screen(page, 44, 36)[3:-3, 3:-3].any()
    sides = plane_on_screen(page, 440, 360)[200:240].max(-1)  # the slice itself is empty
    assert sides[:, :18].max() > 200 and not sides[:, 18:-18].any()  # the letter R, at the edge

    page.locator("#regions .lesions").last.locator("button").first.click()
    expect(page.locator("#position")).to_have_text("At the crosshair: enhancing.")
    plain = coloured_pixels(page)
    choose(page, "#map", "Uncertainty")
    assert "0: sure" in page.inner_text("#scale") and coloured_pixels(page) > plain + 100

    name, content = downloaded(page, "#downloads button")
    (tmp_path / name).write_bytes(content)
    assert name == "case7_mask.nii.gz"
    assert np.allclose(nibabel.load(tmp_path / name).affine, nibabel.load(files[0]).affine)


def test_a_picture_is_shown_upright_with_its_mask_and_its_maps(page, url_of):
    expected = tumorboard.load(released("pictures")).predict(PICTURES / "ring.png")
    answered(page, url_of("pictures"), PICTURES / "ring.png")
    assert page.inner_text("#label") == "ring" and page.inner_text("#legend") == "lesion"
    assert page.is_hidden("#axial") and "does not record which side" in page.inner_text("#sides")
    assert page.inner_text("#position") == "At the crosshair: lesion."
    assert rows_of(page, "#regions")[0][1].startswith(f"{expected.mask.sum()} px")
    assert downloaded(page, "#downloads button") == ("ring_mask.png", expected.mask_files()[".png"])

    tinted = np.ptp(plane_on_screen(page, 96, 88), axis=-1) > 10
    assert np.mean(tinted != expected.mask) < 0.005 < expected.mask.mean() / 3
    page.fill("#opacity", "0")
    shown, pixels = plane_on_screen(page, 96, 88), np.array(Image.open(PICTURES / "ring.png"))
    mirrored = max(correlation(shown, np.flip(pixels, axis)) for axis in (0, 1, (0, 1)))
    assert correlation(shown, pixels) > max(0.9, mirrored)
    assert page.is_hidden("#scale") and not coloured_pixels(page)
    choose(page, "#map", "Grad-CAM")
    assert "Evidence for the class" in page.inner_text("#scale")
    assert coloured_pixels(page) > 100


def test_a_dicom_study_without_t1c_says_what_was_read_and_what_cannot_be_told(
    page, url_of, tmp_path
):
    images = draw_study(100)[0]
    for number, name in enumerate(("t1", "t2", "flair"), 1):
        tags = {"StudyInstanceUID": "1.2", "SeriesNumber": number}
        tags["SeriesDescription"] = f"AX {name} <b>"
        write_dicom_series(tmp_path / "study" / name, images[name].astype("i2"), AFFINE, **tags)
    page.goto(url_of("subset"))
    expect(page.locator("#model")).to_contain_text("T1, T1c, T2 and FLAIR, or some of them")
    page.set_input_files("#folder", tmp_path / "study")
    expect(page.locator("#missing")).to_have_text("Answered without T1c.")
    enhancing = rows_of(page, "#regions")[-1]
    assert enhancing[0] == "enhancing" and enhancing[1].startswith("not assessable")
    assert "FLAIR: Series 3 'AX flair <b>'." in page.inner_text("#reading")
    assert downloaded(page, "text=DICOM SEG")[0] == "study_seg.dcm"
    assert downloaded(page, "text=DICOM report")[0] == "study_report.dcm"
    expect(page.locator("#legend li")).to_have_text(["whole tumour (oedema)", "tumour core"])


@pytest.mark.parametrize("kind", ["pictures", "volumes"])
def test_an_unfamiliar_scan_leads_with_the_warning_on_a_phone(page, url_of, tmp_path, kind):
    stripes = np.indices((36, 44, 26), np.uint8)[1] // 4 % 2 * 200 + 20
    if kind == "pictures":
        Image.fromarray(stripes[..., 0]).save(tmp_path / "stripes.png")
    else:
        for number, name in enumerate(("t1", "t1ce", "t2", "flair")):
            write_nifti(tmp_path / f"stripes_{name}.nii", np.roll(stripes, number, 1), AFFINE)
    page.set_viewport_size(PHONE)
    answered(page, url_of(kind), [*tmp_path.iterdir()])
    assert page.inner_text("#result").split("\n\n")[1].startswith("Do not rely on this answer.")
    warning = page.locator("#review strong").bounding_box()
    assert 0 < warning["y"] < PHONE["height"] - warning["height"]
    assert not page.locator(".headline:visible").count()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_without_webgl_the_answer_is_still_given(page, url_of):
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    page.goto(url_of("pictures"))
    page.set_input_files("#files", PICTURES / "dark.png")
    expect(page.locator("#no-viewer")).to_be_visible()
    assert page.inner_text("#label") == "dark"
    assert downloaded(page, "#downloads button")[0] == "dark_mask.png"
