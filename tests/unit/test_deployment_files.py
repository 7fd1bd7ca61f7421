from pathlib import Path

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

ROOT = Path(__file__).parent.parent.parent


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_serve_config_passes_rays_schema_and_the_rayservice_holds_the_same():
    config = read("deploy/serve.yaml")
    (application,) = ServeDeploySchema.model_validate(config).applications
    assert [
        one.name for one in application.deployments if not isinstance(one.autoscaling_config, dict)
    ] == ["ledger"]
    assert yaml.safe_load(read("deploy/rayservice.yaml")["spec"]["serveConfigV2"]) == config


@pytest.mark.parametrize(("node", "needed"), [("head", 13 + 39 + 10), ("worker", 39)])
def test_the_rayjobs_pods_have_room_for_the_full_brats_set(node, needed):
    cluster = read("deploy/rayjob.yaml")["spec"]["rayClusterSpec"]
    group = cluster["headGroupSpec"] if node == "head" else cluster["workerGroupSpecs"][0]
    pod = group["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    variables = {one["name"]: one["value"] for one in container["env"]}
    mount = {"name": volume["name"], "mountPath": variables["TUMORBOARD_HOME"]}
    assert mount in container["volumeMounts"]
    size = volume["ephemeral"]["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"]
    assert needed < int(variables["TUMORBOARD_CACHE_GB"]) < int(size.removesuffix("Gi"))
