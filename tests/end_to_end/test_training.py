import os
import re
import shutil
import signal

import numpy as np
import psutil
import pytest
from PIL import Image

from support.sandbox import (
    TINY,
    assert_listening_on_loopback_only,
    manifest_of,
    read_table,
    still_running,
    wait_for,
    write_table,
)
from tumorboard.datasets.phantoms import KINDS


def test_both_tasks_are_learned_and_compared_with_the_simple_ensembles(trained):
    results = manifest_of(trained.bundle)["results"]
    assert results["classify"][-1]["test"]["accuracy"] > 0.85
    assert results["segment"][-1]["test"]["dice_per_patient"] > 0.7
    for methods in results.values():
        losses = {method["method"]: method["validation_loss"] for method in methods}
        assert {"best single", "plain mean", "greedy selection", "genetic search"} < set(losses)
        assert all(loss > 0 for loss in losses.values())


def test_the_user_sees_the_plan_the_results_and_the_next_command_and_no_ray_logs(trained):
    for shown in ("Plan: 4 members", "unseen patients", "routed (served)", "tumorboard serve"):
        assert shown in trained.done.stdout
    assert "INFO" not in trained.done.stdout
    assert trained.done.stderr == ""


def test_no_patient_crosses_the_saved_split(trained):
    rows = read_table(trained.run / "split.csv")
    assert {row["split"] for row in rows} == {"train", "validation", "test"}
    assert len({(row["patient"], row["split"]) for row in rows}) == 45


def test_the_store_names_no_patient_and_no_path_and_holds_no_pickle(trained):
    files = [path for path in trained.store.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {
        ".json",
        ".onnx",
        ".safetensors",
        ".hnsw",
        ".html",
        "",
    }
    for path in files:
        for secret in ("phantom-0", "clinic-scans", str(trained.box.folder), "tests/support"):
            assert secret.encode() not in path.read_bytes(), (path, secret)


def test_the_private_report_names_patients_and_shows_scans_and_the_bundles_does_neither(trained):
    private, shared = ((one / "report.html").read_text() for one in (trained.run, trained.bundle))
    assert "phantom-0" in private and "data:image/jpeg" in private
    assert "data:image/jpeg" not in shared and "data:image/png" not in shared
    for shown in ("oracle", "greedy selection", "Shapley", "ROC", "HD95", "Learning curves"):
        assert shown in shared
    assert not re.search(r'(src|href)="(?!data:)', shared + private)
    cases = read_table(trained.run / "cases.csv")
    right = np.mean([row["true_label"] == row["predicted_label"] for row in cases])
    assert right == manifest_of(trained.bundle)["results"]["classify"][-1]["test"]["accuracy"]


def test_training_calls_no_outside_host_and_leaves_no_scans_behind(trained):
    assert trained.box.outside_calls() == ""
    assert trained.box.scratch_files() == []
    assert trained.run.stat().st_mode & 0o077 == 0


def test_the_guard_against_outside_calls_does_see_them(sandbox):
    announce = "import sys; sys.audit('socket.getaddrinfo', 'host.invalid')"
    script = f"try: exec({announce!r})\nexcept OSError: pass"
    sandbox.run("-c", script, program="python")
    assert "host.invalid" in sandbox.outside_calls()


def test_with_the_split_fixed_test_labels_change_nothing_that_is_learned(trained, sandbox):
    data = shutil.copytree(trained.data, sandbox.folder / "relabelled")
    tested = {r["patient"] for r in read_table(trained.run / "split.csv") if r["split"] == "test"}
    rows = read_table(data / "index.csv")
    for row in rows:
        if row["patient"] in tested:
            row["label"] = KINDS[KINDS.index(row["label"]) - 1]
            mask = np.asarray(Image.open(data / row["mask"]))
            Image.fromarray(np.roll(mask, 30, 0)).save(data / row["mask"])
    write_table(data / "index.csv", rows)

    sandbox.run("train", trained.run / "job.yaml", "--data", data, "--store", "again")

    before, after = manifest_of(trained.bundle), manifest_of(*sandbox.folder.glob("again/2*"))
    assert after["checksums"] | {"report.html": ""} == before["checksums"] | {"report.html": ""}
    for old, new in zip(before["panels"], after["panels"], strict=True):
        assert {**old, "members": None} == {**new, "members": None}
    assert after["results"]["classify"][-1]["test"]["accuracy"] < 0.2
    assert after["results"]["segment"][-1]["test"]["dice_per_patient"] < 0.4


def test_ray_listens_on_loopback_only_and_is_gone_after_ctrl_c(trained, sandbox):
    job = sandbox.write_job(members=[{"model": TINY, "steps": 10**6}], task="classify")
    with sandbox.started("train", job, "--data", trained.data, until="Plan:") as (process, _):
        driver = psutil.Process(process.pid)
        wait_for(lambda: any("RayTrainWorker" in p.name() for p in driver.children(True)))
        family = driver.children(recursive=True)
        assert_listening_on_loopback_only(family)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        wait_for(lambda: not still_running(family), seconds=10)
    assert "Traceback" not in process.output()
    assert sandbox.scratch_files() == []
    assert not list(sandbox.folder.glob("tumorboard-store/[!.]*"))


@pytest.mark.slow
def test_a_lone_member_that_diverges_is_named_and_nothing_is_published(trained, sandbox):
    member = {"model": TINY, "name": "reckless", "steps": 50, "learning_rate": 1e30}
    job = sandbox.write_job(members=[member], task="classify", preprocess={"size": 32})
    done = sandbox.run("train", job, "--data", trained.data, succeeds=False)
    assert "'reckless' diverged" in done.stderr
    assert not list(sandbox.folder.glob("tumorboard-store/[!.]*"))


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("time_limt=5m", "Did you mean 'time_limit'?"),
        ("members=[timm/efficentnet_b0]", "Did you mean 'timm/efficientnet_b0'?"),
    ],
)
def test_a_wrong_name_fails_before_ray_is_needed(sandbox, setting, advice):
    done = sandbox.run(
        "train", "--data", "phantoms", "--set", setting, succeeds=False, RAY_ADDRESS="127.0.0.1:1"
    )
    assert advice in done.stderr


def test_members_that_share_a_gpu_which_cannot_be_used_fail_with_the_cause(trained, sandbox):
    (sandbox.home / "ray_bootstrap_config.yaml").write_text("{}")
    script = f"""
import ray, tumorboard

ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False)
members = [{{"model": {TINY!r}, "steps": 3}}] * 2
try:
    tumorboard.train(data={str(trained.data)!r}, task="classify", members=members)
except tumorboard.TumorboardError as error:
    print(error)
print({{one["bundles"][0]["GPU"] for one in ray.util.placement_group_table().values()}})
"""
    no_card = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": "63"}
    done = sandbox.run("-c", script, program="python", **no_card)
    assert "2 members on 1 GPU" in done.stdout and done.stdout.endswith("{0.5}\n")
    assert re.search(r"has a GPU that PyTorch \S+ cannot use: \w", done.stdout)
    assert not list(sandbox.folder.glob("tumorboard-store/[!.]*"))
