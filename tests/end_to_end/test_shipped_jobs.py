"""What a user runs with no job of their own: the planner's members, the demo and the papers."""

import json
import time
from pathlib import Path

import pytest
import yaml

from support.sandbox import QUICK_SEARCH, Sandbox, manifest_of
from tumorboard.datasets.phantoms import write_phantoms
from tumorboard.members.hub import is_at_hand
from tumorboard.planning.planner import ENCODERS

JOBS = Path(__file__).parent.parent.parent / "jobs"


@pytest.fixture
def with_weights(sandbox):
    """Downloads the default pretrained weights, which the command then finds with no network."""
    from huggingface_hub.constants import HF_HOME

    assert all(map(is_at_hand, ENCODERS)), "pretrained weights are neither cached nor reachable"
    sandbox.environment |= {"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": "1"}
    return sandbox


def test_the_planners_own_members_learn_within_the_time_limit(with_weights):
    started = time.monotonic()
    with_weights.run("train", JOBS / "train_all.yaml", "--store", "store", "--time-limit", "90s")
    assert time.monotonic() - started < 90
    manifest = manifest_of(*with_weights.folder.glob("store/2*"))
    members = [member for panel in manifest["panels"] for member in panel["members"]]
    assert len(members) >= 4 and all(member["pretrained_weights"] for member in members)
    assert manifest["results"]["classify"][-1]["test"]["accuracy"] > 0.85
    assert manifest["results"]["segment"][-1]["test"]["dice_per_patient"] > 0.7


def test_the_demo_trains_serves_and_gets_its_scan_right(with_weights):
    with_weights.run("demo")
    reply = json.loads((with_weights.folder / "tumorboard-demo/reply.json").read_text())
    assert reply["label"] == "ring" and reply["lesions"]["lesion"]["count"] >= 1
    assert with_weights.outside_calls() == ""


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
