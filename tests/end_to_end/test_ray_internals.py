"""Each private part of Ray that is used, tried against the installed Ray."""

import ast
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.train import RunConfig, ScalingConfig

import tumorboard
from support.sandbox import wait_for
from tumorboard.pipeline import ray_internals
from tumorboard.pipeline.cluster import private_ray


def test_no_other_module_imports_a_private_part_of_ray():
    importers = set()
    for file in Path(tumorboard.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
                words = ast.unparse(node).replace(".", " ").split()
                if "ray" in words[:2] and {"_private", "_internal", "generated"} & set(words):
                    importers.add(file.name)
    assert importers == {"ray_internals.py"}


def test_a_replicas_port_is_moved_to_loopback(monkeypatch):
    from ray.serve._private import replica

    opened = []
    server = SimpleNamespace(add_insecure_port=lambda address: opened.append(address) or 1)
    monkeypatch.setattr(replica, "add_port_to_grpc_server", replica.add_port_to_grpc_server)
    with ray_internals.loopback_only():
        ray_internals.keep_replica_port_on_loopback.__wrapped__()
    replica.add_port_to_grpc_server(server, "[::]:0")
    assert opened == ["127.0.0.1:0"]


def test_kuberays_limits_are_read_from_its_cluster_resource(monkeypatch):
    from ray.autoscaler._private.kuberay import autoscaling_config

    def pods(cpu):
        return {"spec": {"containers": [{"resources": {"limits": {"cpu": cpu, "memory": "1Gi"}}}]}}

    workers = {"groupName": "w", "minReplicas": 0, "maxReplicas": 3, "template": pods("4")}
    cluster = {
        "metadata": {"name": "name", "namespace": "space"},
        "spec": {"headGroupSpec": {"template": pods("1")}, "workerGroupSpecs": [workers]},
    }
    client = SimpleNamespace(get=lambda path: cluster)
    monkeypatch.setattr(
        autoscaling_config.node_provider, "KubernetesHttpApiClient", lambda **_: client
    )
    kind = ray_internals.kuberay_config("name", "space")["available_node_types"]["w"]
    assert (kind["max_workers"], kind["resources"]["CPU"]) == (3, 4)


@pytest.fixture(scope="module")
def local_ray():
    with private_ray():
        yield


def test_the_head_has_its_resource_and_keeps_to_loopback(local_ray):
    (node,) = ray.nodes()
    assert ray_internals.HEAD_RESOURCE in node["Resources"]
    assert node["NodeManagerAddress"] == "127.0.0.1"


def test_a_killed_train_run_had_no_data_actor_and_gives_back_its_cores(local_ray, tmp_path):
    from ray._private.state import actors

    @ray.remote(num_cpus=0)
    def fit():
        trainer = ray_internals.trainer_without_torch()(
            lambda: (tmp_path / "started").touch() or __import__("time").sleep(600),
            scaling_config=ScalingConfig(num_workers=1),
            run_config=RunConfig(storage_path=str(tmp_path)),
        )
        ray_internals.adapted(trainer, lambda actor: (tmp_path / "id").write_text(actor)).fit()

    running = fit.remote()
    wait_for((tmp_path / "started").exists)
    kinds = {one["ActorClassName"] for one in actors().values()}
    assert "TrainController" in kinds and not kinds & {"DatasetManager", "PlacementGroupCleaner"}
    ray.cancel(running, force=True)
    ray_internals.release({(tmp_path / "id").read_text()})
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
