"""Two evaluations of the released bundles, each with some truths changed so that it fails."""

import shutil
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from PIL import Image

import tumorboard
from released.study_phantoms import AFFINE, write_study
from support.browser import page  # noqa: F401
from support.sandbox import PICTURES, RELEASED, read_table, write_table
from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Manifest
from tumorboard.bundles.writer import seal
from tumorboard.datasets.phantoms import write_phantoms


def evaluated(model, data, **options):
    out = data.parent / "out"
    options |= {"out": out, "group_by": "site", "save_masks": True, "save_overlays": True}
    evaluation = tumorboard.evaluate(model, data, **options)
    cases = read_table(out / "cases.csv")
    return SimpleNamespace(evaluation=evaluation, model=model, data=data, out=out, cases=cases)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Patient 1 has the wrong class, and patient 4's first mask is elsewhere."""
    data = write_phantoms(tmp_path_factory.mktemp("pictures") / "data", 6, 2, seed=7)
    rows = read_table(data / "index.csv")
    for number, row in enumerate(rows):
        row["Site"] = ("<b>North</b>", "=South")[number // 6]
        row["label"] = "ring" if row["patient"] == "phantom-001" else row["label"]
    write_table(data / "index.csv", rows)
    mask = data / "masks/phantom-004-0.png"
    Image.fromarray(np.roll(np.asarray(Image.open(mask)), 30, 0)).save(mask)
    return evaluated(RELEASED, data)


@pytest.fixture(scope="session")
def studies(tmp_path_factory):
    """Study 101's small enhancing part is mostly relabelled, and 102's large oedema is thinned.

    So 101 has the lower Dice, and 102 has more voxels wrong.
    """
    folder = tmp_path_factory.mktemp("studies")
    (bundle,) = (PICTURES.parent / "volumes/store").glob("2*")
    # As if it took any subset. Its known cases would then be described in another way.
    model = shutil.copytree(bundle, folder / "model", ignore=shutil.ignore_patterns("knowledge"))
    content = Bundle(bundle).manifest.model_dump()
    content["panels"][0]["preprocessing"]["channels"]["optional"] = True
    content["panels"][0]["known_cases"] = 0
    seal(model, Manifest.model_validate(content))
    for seed in (101, 102, 103):
        file = write_study(folder / "data", seed) / f"phantom_{seed}_seg.nii.gz"
        labels = np.asarray(nibabel.load(file).dataobj).copy()
        if seed < 103:
            old, new, kept = {101: (4, 1, 0.2), 102: (2, 0, 0.5)}[seed]
            places = np.argwhere(labels == old)
            labels[*places[int(kept * len(places)) :].T] = new
            nibabel.save(nibabel.Nifti1Image(labels, AFFINE), file)
    sites = [{"id": f"phantom_{seed}", "site": site} for seed, site in ((101, "A"), (102, "B"))]
    write_table(folder / "sites.csv", sites)
    reading = {"clinical_file": folder / "sites.csv", "check_labels": False}
    return evaluated(model, folder / "data", reading=reading)
