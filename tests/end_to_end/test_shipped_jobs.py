"""What a user runs with no job of their own: the planner's members and the demo."""

import json
import time
from pathlib import Path

import pytest

from support.sandbox import manifest_of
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
