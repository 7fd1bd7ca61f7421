"""Each published method's job file, trained for a few steps."""

from pathlib import Path

import pytest
import yaml

from support.sandbox import QUICK_SEARCH, Sandbox, manifest_of
from tumorboard.datasets.phantoms import write_phantoms

JOBS = Path(__file__).parent.parent.parent / "jobs"


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("papers"))
    write_phantoms(box.folder / "data", patients=24, slices=2)
    return box


# Tiny stand-ins for the large classifiers, from random weights.
SMALLER = {
    "timm/vit_base_patch16_224": "timm/test_vit",
    "timm/mobilenetv2_100": "timm/mobilenetv2_035",
    "timm/tf_efficientnetv2_m": "timm/test_efficientnet",
    "timm/inception_resnet_v2": "timm/test_resnet",
}


@pytest.mark.parametrize("paper", ["bt_viteff", "dilated_pdcnn", "ecnn", "efdl"])
def test_a_papers_job_trains_for_a_few_steps_and_scores_all_its_ensembles(papers, paper):
    job = yaml.safe_load((JOBS / f"{paper}.yaml").read_text())
    for member in job["members"]:
        member |= {"steps": 2, "epochs": None, "batch_size": 2, "pretrained": False}
        member["model"] = SMALLER.get(member["model"], member["model"])
    job["preprocess"] = job.get("preprocess", {}) | {"size": 32}
    job["search"] = job.get("search", {}) | QUICK_SEARCH
    papers.run("train", papers.write_job(**job), "--data", "data", "--store", paper)
    manifest = manifest_of(*papers.folder.glob(f"{paper}/2*"))
    (panel,), (results,) = manifest["panels"], manifest["results"].values()
    assert {one["name"] for one in job["members"]} <= {one["name"] for one in panel["members"]}
    assert len(results) == len(panel["members"]) + len(job["ensembles"])
    assert all(score in result["test"] for result in results for score in job["scores"])
