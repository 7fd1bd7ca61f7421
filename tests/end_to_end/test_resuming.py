"""Runs that are killed, repeated, extended and built upon."""

import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import yaml
from safetensors.numpy import load_file

import tumorboard
from support.sandbox import (
    QUICK_SEARCH,
    TINY,
    assert_listening_on_loopback_only,
    manifest_of,
    wait_for,
)
from tumorboard.bundles.store import open_store
from tumorboard.job import load_job

QUICK = {"task": "classify", "preprocess": {"size": 48}, "search": QUICK_SEARCH}
MEMBER = {"model": TINY, "learning_rate": 0.02, "precision": "float32"}


def training_of(store):
    manifest = manifest_of(store / open_store(store).current())
    members = (member for panel in manifest["panels"] for member in panel["members"])
    return {member["name"]: member["training"] for member in members}, manifest


def test_a_killed_run_goes_on_and_troubled_members_are_retried_or_left_out(trained, sandbox):
    members = [MEMBER | {"name": "short", "steps": 20}, MEMBER | {"name": "long", "steps": 1500}]
    job = sandbox.write_job(**QUICK, members=members, checkpoint_every="1s", data=str(trained.data))
    store = sandbox.folder / "tumorboard-store"
    with sandbox.started("train", job, until="Plan:") as (process, _):
        wait_for(
            lambda: all(any(store.rglob(f"{name}.safetensors")) for name in ("result", "state"))
        )
        (ray_folder,) = {
            Path(word.partition("=")[2]).parent
            for child in psutil.Process(process.pid).children()
            for word in child.cmdline()
            if word.startswith("--temp_dir=")
        }
        assert ray_folder.stat().st_mode & 0o077 == 0
        process.send_signal(signal.SIGKILL)
        process.wait()
    wait_for(lambda: not ray_folder.exists(), seconds=20)
    assert open_store(store).versions() == [] and sandbox.scratch_files()

    added = [
        MEMBER | {"name": "greedy", "model": TINY.replace(":tiny", ":greedy"), "steps": 20},
        MEMBER | {"name": "reckless", "steps": 20, "learning_rate": 1e30},
    ]
    done = sandbox.run("train", job, "--set", f"members={added + members}")
    training, manifest = training_of(store)
    assert "Every case is in the cache" in done.stdout
    assert "Kept from an earlier run: short\n" in done.stdout
    assert 0 < training["long"][0]["resumed_at"] < training["long"][0]["steps"] == 1500
    assert "Retried: 'greedy' (ran out of memory). It finished with batch_size 8" in done.stdout
    assert "Left out: 'reckless' diverged" in done.stdout and [*manifest["left_out"]] == [
        "reckless"
    ]
    assert sandbox.scratch_files() == [] and not any(store.rglob("state.safetensors"))


def test_folds_and_two_workers_learn_as_well_as_one_and_are_logged(trained, sandbox):
    members = [
        MEMBER | {"name": "alone", "steps": 300},
        MEMBER | {"name": "paired", "steps": 300, "workers": 2, "mirror": True},
    ]
    job = sandbox.write_job(**QUICK, members=members, folds=2, tensorboard="logs")
    with sandbox.started("train", job, "--data", trained.data, until="Plan:") as (process, _):
        wait_for(lambda: any(sandbox.folder.glob("logs/paired*")))
        assert_listening_on_loopback_only(psutil.Process(process.pid).children(recursive=True))
        assert process.wait(300) == 0, process.output()
    training, manifest = training_of(sandbox.folder / "tumorboard-store")
    alone, paired, *_ = (result["test"]["accuracy"] for result in manifest["results"]["classify"])
    assert min(alone, paired) > 0.85 and abs(alone - paired) < 0.1
    assert [fold["steps"] for fold in training["paired"]] == [300, 300]
    cases = manifest["data"]["cases"]
    assert manifest["panels"][0]["known_cases"] == cases["train"] + cases["validation"]
    assert "Cross-validated over 2 folds" in process.output()
    events = [file.read_bytes() for file in sandbox.folder.glob("logs/*/events.*")]
    assert len(events) == 4 and all(b"loss/training" in content for content in events)


INTERRUPTED_ON_ITS_OWN_RAY = """
import contextlib, sys, time, ray, tumorboard
from tumorboard.pipeline import cluster, ray_train

def interrupt(progress):
    if progress:
        raise KeyboardInterrupt

ray_train.tensorboard_log = lambda folder: contextlib.nullcontext(interrupt)
with cluster.private_ray():
    with contextlib.suppress(KeyboardInterrupt):
        tumorboard.train(sys.argv[1])
    time.sleep(1)
    print("groups:", {group["state"] for group in ray.util.placement_group_table().values()})
"""


@pytest.mark.slow
def test_an_interrupted_run_gives_back_its_cores(trained, sandbox):
    job = sandbox.write_job(**QUICK, members=[MEMBER | {"steps": 10**6}], data=str(trained.data))
    done = sandbox.run("-c", INTERRUPTED_ON_ITS_OWN_RAY, job, program="python")
    assert "groups: {'REMOVED'}" in done.stdout


@pytest.mark.slow
def test_fine_tuning_starts_from_the_weights_and_tests_on_no_patient_they_saw(trained, sandbox):
    member = yaml.safe_load((trained.run / "job.yaml").read_text())["members"][0]
    members = [member | {"steps": 2, "learning_rate": 1e-6}]
    job = sandbox.write_job(members=members, start_from=str(trained.store), seed=5)
    done = sandbox.run("train", job, "--data", trained.data)
    model = tumorboard.load(sandbox.folder / "tumorboard-store")
    before, after = (
        load_file(folder / "members" / member["name"] / "weights.safetensors")["0.weight"]
        for folder in (trained.bundle, model.bundle.folder)
    )
    assert after == pytest.approx(before, abs=1e-4)
    assert "were seen by the base bundle" in done.stdout
    unseen_before = manifest_of(trained.bundle)["data"]["cases"]["test"]
    cases = model.bundle.manifest.data.cases
    assert cases["validation"] + cases["test"] <= unseen_before and cases["validation"] > 0
    assert model.bundle.manifest.job["start_from"] == trained.bundle.name


def test_a_saved_plan_has_every_step_count(trained, sandbox):
    locator = {"model": "locator/resnet10t", "pretrained": False, "precision": "float32"}
    members = [
        locator | {"name": "both", "task": "classify"},
        locator | {"name": "mask", "task": "segment", "shares": "both", "mirror": True},
    ]
    job = sandbox.write_job(
        members=members, preprocess={"size": 32}, last_fit=True, time_limit="10h"
    )
    sandbox.run("train", job, "--data", trained.data, "--save-plan", "plan.yaml")
    plan = yaml.safe_load((sandbox.folder / "plan.yaml").read_text())
    assert plan["members"][0]["steps"] == 200 * 132 / 8 and "time_limit" not in plan
    assert open_store(sandbox.folder / "tumorboard-store").versions() == []
    assert [one.shares for one in load_job(sandbox.folder / "plan.yaml").members] == [None, "both"]


@pytest.mark.slow
def test_a_driver_killed_at_any_stage_leaves_the_old_version_and_a_run_that_finishes(
    trained, sandbox
):
    store = shutil.copytree(trained.store, sandbox.folder / "store")
    members = [MEMBER | {"steps": 200}, MEMBER | {"steps": 201}]
    job = sandbox.write_job(**QUICK, members=members, data=str(trained.data), store="store")
    for stage in (
        "pipeline.stages.audit.split_cases",
        "pipeline.stages.members.dry_run",
        "pipeline.stages.export.export_member",
        "pipeline.islands.migrate",
        "pipeline.stages.test.scorecards",
        "bundles.store.Store.promote",
    ):
        script = (
            "import os, unittest.mock, tumorboard;"
            "die = lambda *arguments: os.kill(os.getpid(), 9);"
            f"unittest.mock.patch('tumorboard.{stage}', die).start();"
            f"tumorboard.train({job!r})"
        )
        assert sandbox.run("-c", script, program="python", succeeds=False).returncode == -9
        assert open_store(store).current() == trained.bundle.name
        for version in open_store(store).versions():
            open_store(store).bundle(version).verify()
    assert re.search("Kept from an earlier run: tiny, tiny-2", sandbox.run("train", job).stdout)
    assert open_store(store).current() != trained.bundle.name and sandbox.scratch_files() == []
