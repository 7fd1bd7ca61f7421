from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from tumorboard.pipeline.autoscaling import workers_in

ROOT = Path(__file__).parent.parent.parent


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", ["cluster/aws.yaml", "cluster/lab.yaml"])
def test_the_cluster_configs_pass_rays_schema_with_a_token_and_a_closed_dashboard(name):
    config = prepare_config(read(name))
    validate_config(config)
    head, worker = (config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))
    assert "RAY_AUTH_MODE=token" in head and "RAY_AUTH_MODE=token" in worker
    assert "--dashboard-host=127.0.0.1" in head


def test_the_aws_cluster_is_planned_for_by_what_it_can_grow_to():
    config = read("cluster/aws.yaml")
    assert workers_in(config) == [{"CPU": 8, "GPU": 1}] * 8
    assert len(workers_in(config | {"max_workers": 3})) == 3


def test_the_serve_config_passes_rays_schema_and_the_rayservice_holds_the_same():
    config = read("deploy/serve.yaml")
    (application,) = ServeDeploySchema.model_validate(config).applications
    assert [
        one.name for one in application.deployments if not isinstance(one.autoscaling_config, dict)
    ] == ["ledger"]
    assert yaml.safe_load(read("deploy/rayservice.yaml")["spec"]["serveConfigV2"]) == config
