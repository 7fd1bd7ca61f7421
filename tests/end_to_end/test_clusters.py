"""Clusters of several nodes on this machine, with data and store on S3."""

import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

from support.sandbox import (
    QUICK_SEARCH,
    TINY,
    Sandbox,
    free_port,
    manifest_of,
    read_table,
    wait_for,
)
from tumorboard.bundles.store import open_store
from tumorboard.storage import Folder, open_storage

MEMBER = {"model": TINY, "task": "classify", "learning_rate": 0.02, "precision": "float32"}
QUICK = {"preprocess": {"size": 48}, "search": QUICK_SEARCH, "checkpoint_every": "1s"}
ROOT = Path(__file__).parent.parent.parent
LOGGING_THE_SCANS_THAT_IT_OPENS = """
import sys, tumorboard.cli

log = open("opened", "w", 1)
is_scan = lambda event, given: event == "open" and str(given[0]).endswith(".png")
sys.addaudithook(lambda *seen: is_scan(*seen) and print(seen[1][0], file=log))
exit(tumorboard.cli.main())
"""


@pytest.fixture(scope="module")
def aws(s3_servers, trained):
    settings = s3_servers("seaweedfs" if shutil.which("weed") else "moto")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        files = {name: trained.data / name for name in Folder(trained.data).files()}
        open_storage("s3://tests/scans").upload(files)
        yield settings


def box_for(tmp_path_factory, aws):
    box = Sandbox(tmp_path_factory.mktemp("cluster"))
    box.allow_own_ray()
    box.environment |= aws | {"PYTHONUNBUFFERED": "1"}
    return box


class TestAFixedCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, tmp_path_factory, aws):
        box, script = box_for(tmp_path_factory, aws), ROOT / "tests/support/nodes.py"
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
            started = box.started(script, folder, program="python", until=r"ready at (\S+)")
            process, match = stack.enter_context(started)
            box.environment["RAY_ADDRESS"] = match[1]
            yield SimpleNamespace(box=box, process=psutil.Process(process.pid))

    def test_a_request_that_can_never_fit_fails_at_once(self, cluster):
        job = cluster.box.write_job(members=[MEMBER | {"workers": 3}], data="phantoms")
        done = cluster.box.run("train", job, succeeds=False)
        assert (
            "asks for 3 workers with a CPU core each, and the cluster has at most 2" in done.stderr
        )

    def test_a_store_that_the_nodes_cannot_reach_is_refused_before_training(self, cluster):
        # Each process has its own working folder under this name, as if on its own disk.
        job = cluster.box.write_job(members=[MEMBER], data="phantoms", store="/proc/self/cwd/store")
        (cluster.box.folder / "own").mkdir()
        script = "import os, tumorboard.cli as c; os.chdir('own'); exit(c.main())"
        done = cluster.box.run("-c", script, "train", f"../{job}", program="python", succeeds=False)
        assert "cannot reach the store" in done.stderr and "Plan:" not in done.stdout

    def test_predict_spreads_a_prefix_and_a_folder_with_ray_data(self, cluster, trained):
        box = cluster.box
        (box.folder / "cut.png").write_bytes(b"\x89PNG")
        inputs = (trained.store, "s3://tests/scans/images", "cut.png", trained.data / "images")
        box.run("predict", *inputs, "--out", "spread")
        box.run("predict", *inputs, "--out", "here", RAY_ADDRESS="")
        spread, here = (
            read_table(box.folder / one / "predictions.csv") for one in ("spread", "here")
        )
        assert [row | {"mask": ""} for row in spread] == [row | {"mask": ""} for row in here]
        assert len(spread) == 361 and sum(row["status"] != "ok" for row in spread) == 1
        assert any(box.folder.glob("node-*/scratch"))

    def test_the_nodes_do_the_work_and_outlive_a_killed_worker_and_a_removed_node(
        self, cluster, trained
    ):
        box, store = cluster.box, open_store("s3://tests/survivor")
        members = [MEMBER | {"steps": 1500}] * 2
        job = box.write_job(**QUICK, members=members, data="s3://tests/scans", store=str(store))

        def checkpoints():
            files = store.storage.files().items()
            return {listed.tag for name, listed in files if name.endswith("state.safetensors")}

        def workers():
            found = {}
            for one in cluster.process.children(recursive=True):
                with suppress(psutil.Error):
                    if "RayTrainWorker" in " ".join(one.cmdline()):
                        found[one.parent().environ()["TUMORBOARD_HOME"][-1]] = one
            return found

        command = ("-c", LOGGING_THE_SCANS_THAT_IT_OPENS, "train", job)
        with box.started(*command, program="python", until="Plan:") as (process, _):
            wait_for(lambda: len(checkpoints()) == 2)
            assert len(list(box.folder.glob("node-*/examples/*/cases.bin"))) == 2
            workers()["0"].kill()
            (box.folder / "remove-1").touch()
            assert process.wait(300) == 0, process.output()
        training = [member.training[0] for member in store.bundle().manifest.panels[0].members]
        retries = sorted(one["retries"] for one in training)
        assert retries == [["its node was lost"], ["its worker stopped"]]
        assert all(0 < one["resumed_at"] < one["steps"] == 1500 for one in training)
        manifest = store.bundle().manifest
        assert manifest.data.model_dump() == manifest_of(trained.bundle)["data"]
        assert manifest.results["classify"][-1].test["accuracy"] > 0.85
        # The driver decodes one case for its timing, and the worst few for the report.
        assert 0 < len({*(box.folder / "opened").read_text().split()}) <= 2 * (1 + 8)
        assert box.outside_calls() == ""


class TestAnAutoscalingCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, tmp_path_factory, aws):
        """Not Ray's AutoscalingCluster, which ends every Ray on the machine."""
        box, head_id = box_for(tmp_path_factory, aws), "f" * 51 + "00000"
        port, dashboard = free_port(), free_port()
        worker = {"CPU": 2, "object_store_memory": 200 * 2**20}
        config = {
            "cluster_name": "tests",
            "max_workers": 3,
            "idle_timeout_minutes": 0.1,
            "provider": {
                # By its module: Ray's wheel lacks the defaults that its type's name would load.
                "type": "external",
                "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
                "gcs_address": f"127.0.0.1:{port}",
                "head_node_id": head_id,
                "launch_multiple": True,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "initialization_commands": [],
            "setup_commands": [],
            "head_setup_commands": [],
            "worker_setup_commands": [],
            "head_start_ray_commands": [],
            "worker_start_ray_commands": [],
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {
                    "resources": worker,
                    "node_config": {},
                    "min_workers": 0,
                    "max_workers": 3,
                },
            },
        }
        (box.folder / "cluster.yaml").write_text(yaml.safe_dump(config))
        shutil.copytree(ROOT / "jobs", box.folder / "jobs")
        faking = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": head_id,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            head = [
                *(
                    "start",
                    "--head",
                    "--block",
                    "--num-cpus=0",
                    "--autoscaling-config=cluster.yaml",
                ),
                *(f"--temp-dir={folder}", f"--port={port}", f"--dashboard-port={dashboard}"),
                f"--dashboard-agent-listen-port={free_port()}",
                f"--ray-client-server-port={free_port()}",
                *("--min-worker-port=0", "--max-worker-port=0", f"--object-store-memory={2**28}"),
            ]
            with box.started(*head, program="ray", until="--block", **faking) as (process, _):

                def count(title):
                    found = 0
                    for one in psutil.Process(process.pid).children(recursive=True):
                        with suppress(psutil.Error):
                            found += title in " ".join(one.cmdline()[:1])
                    return found

                url = box.environment["RAY_ADDRESS"] = f"http://127.0.0.1:{dashboard}"
                box.environment["RAY_DASHBOARD_ADDRESS"] = url
                yield SimpleNamespace(
                    box=box, count=count, workers=lambda: count("raylet/raylet") - 1
                )

    @pytest.mark.slow
    def test_a_submitted_job_grows_the_cluster_publishes_and_lets_it_shrink(self, cluster):
        job = cluster.box.folder / "jobs/train_all.yaml"
        content = (
            yaml.safe_load(job.read_text()) | QUICK | {"members": [MEMBER | {"steps": 300}] * 2}
        )
        content |= {"data": "s3://tests/scans", "store": "s3://tests/grown"}
        job.write_text(f"{job.read_text().splitlines()[0]}\n{yaml.safe_dump(content)}")
        assert cluster.workers() == 0
        with cluster.box.started(
            "job", "submit", "jobs/train_all.yaml", program="ray", until="Plan:"
        ) as (process, _):
            wait_for(lambda: cluster.workers() >= 2, 90)
            assert process.wait(300) == 0, process.output()
        assert "2 members on 6 CPU cores" in process.output()
        assert open_store("s3://tests/grown").bundle().manifest.data.groups["test"] > 0
        wait_for(lambda: cluster.workers() == 0, 90)

    @pytest.mark.slow
    def test_serve_deploy_needs_a_key_in_the_open_and_scales_with_the_load(self, cluster, trained):
        box, port = cluster.box, free_port()
        if not open_store("s3://tests/grown").current():
            self.test_a_submitted_job_grows_the_cluster_publishes_and_lets_it_shrink(cluster)
        config = yaml.safe_load((ROOT / "deploy/serve.yaml").read_text())
        (application,) = config["applications"]
        application["args"]["model"] = "s3://tests/grown"
        config["proxy_location"], config["http_options"]["port"] = "HeadOnly", port
        brisk = {"upscale_delay_s": 1, "downscale_delay_s": 5, "look_back_period_s": 4}
        for deployment in application["deployments"][1:-1]:
            deployment["autoscaling_config"] |= brisk | {"max_replicas": 2, "metrics_interval_s": 1}
            deployment["autoscaling_config"]["target_ongoing_requests"] = 1

        def deploy():
            box.run("deploy", box.write_job("serve.yaml", **config), program="serve")

        deploy()
        wait_for(lambda: "TUMORBOARD_API_KEY" in box.run("status", program="serve").stdout)
        key = os.urandom(16).hex()
        application["runtime_env"] = {"env_vars": {"TUMORBOARD_API_KEY": key}}
        deploy()
        scan, stop, statuses = next((trained.data / "images").iterdir()), threading.Event(), []

        def ask():
            url, headers = f"http://127.0.0.1:{port}/v1/predict", {"Authorization": f"Bearer {key}"}
            return requests.post(
                url, files={"file": scan.read_bytes()}, headers=headers, timeout=90
            )

        def client():
            while not stop.is_set():
                statuses.append(ask().status_code)

        wait_for(lambda: "status: RUNNING" in box.run("status", program="serve").stdout)
        assert ask().json()["version"] == open_store("s3://tests/grown").current()
        wait_for(lambda: cluster.count("ServeReplica") == 7)
        with ThreadPoolExecutor(16) as pool:
            clients = [pool.submit(client) for _ in range(16)]
            try:
                wait_for(lambda: cluster.count("ServeReplica") > 7)
            finally:
                stop.set()
        assert set(statuses) == {200} and not any(one.exception() for one in clients)
        wait_for(lambda: cluster.count("ServeReplica") == 7)
