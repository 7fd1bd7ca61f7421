"""Ray's own launcher on the files in cluster/, with moto for AWS and a recorder in place of SSH."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import yaml
from moto import mock_aws
from ray.autoscaler._private import commands, providers
from ray.autoscaler.sdk import bootstrap_config, create_or_update_cluster
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
from ray.core.generated.instance_manager_pb2 import Instance

from tumorboard.pipeline.autoscaling import workers_in

ROOT = Path(__file__).parent.parent.parent
HOME = "/home/tumorboard"
IMAGE = "example/tumorboard:cuda"
BOTH = pytest.mark.parametrize("name", ["aws", "lab"])


def edited(name, ami="ami-0"):
    text = (ROOT / f"cluster/{name}.yaml").read_text()
    for placeholder, value in {
        "YOUR_CUDA_IMAGE": IMAGE,
        "AN_AMI_ID": ami,
        "AN_ADDRESS": "127.0.0.1",
        "A_LIST_OF_ADDRESSES": "[127.0.0.2, 127.0.0.3, 127.0.0.4]",
    }.items():
        text = text.replace(f"!REPLACE_WITH_{placeholder}", value)
    return yaml.safe_load(text)


def images_variables():
    stage = (ROOT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2].replace("\\\n", "")
    return [pair for line in re.findall(r"^ENV (.*)", stage, re.M) for pair in line.split()]


class Machine:
    """Stands in for `subprocess`, and answers as a machine with Docker and a GPU does."""

    def __init__(self):
        self.commands = []

    def check_output(self, words, **_):
        # What SSH runs is quoted once more, for a login shell.
        self.commands.append(shlex.split(words[-1])[0] if words[0] == "ssh" else shlex.join(words))
        answers = {
            "command -v": "/usr/bin/docker",
            ".Config.Env": json.dumps(images_variables()),
            "printenv HOME": HOME,
            "docker info": "nvidia-container-runtime",
            "meminfo": "MemAvailable: 30000000 kB",
        }
        return next((said for asked, said in answers.items() if asked in words[-1]), "").encode()

    check_call = check_output

    def ran(self, part):
        return next(command for command in self.commands if part in command)


def make_account():
    iam, ec2 = boto3.client("iam"), boto3.client("ec2")
    for node in ("head", "worker"):
        iam.create_instance_profile(InstanceProfileName=f"tumorboard-{node}")
    return ec2.register_image(Name="test", RootDeviceName="/dev/sda1")["ImageId"]


def launch(config):
    """Start the head as `ray up` does, then one worker from the config that the head was given."""
    config = bootstrap_config(config, no_config_cache=True)
    provider = providers._get_node_provider(config["provider"], config["cluster_name"], False)
    head, worker = Machine(), Machine()
    commands.get_or_create_head_node(
        config, "", False, False, True, None, _provider=provider, _runner=head
    )
    *_, kind = config["available_node_types"]
    tags = {"ray-node-type": "worker", "ray-user-node-type": kind}
    provider.create_node(config["available_node_types"][kind]["node_config"], tags, 1)
    (node,) = provider.non_terminated_nodes(tags)
    config["file_mounts"]["~/.ray/auth_token"] = "~/.ray/auth_token"
    installer = RayInstaller(provider, AutoscalingConfig(config), worker)
    installer.install_ray(Instance(cloud_instance_id=node, instance_type=kind), "127.0.0.1")
    return SimpleNamespace(config=config, head=head, worker=worker)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    home = tmp_path_factory.mktemp("launcher")
    for file in (".ssh/tumorboard", ".aws/config", ".ray/auth_token"):
        (home / file).parent.mkdir()
        (home / file).write_text("" if "aws" in file else "secret")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_AUTH"))]:
            patch.delenv(name)
        patch.setattr(tempfile, "tempdir", str(home))
        for name, value in {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        }.items():
            patch.setenv(name, value)
        with mock_aws():
            ami = make_account()
            launched = {name: launch(edited(name, ami)) for name in ("aws", "lab")}
            groups = boto3.client("ec2").describe_instances()["Reservations"]
    return launched | {"ami": ami, "instances": [group["Instances"][0] for group in groups]}


def run_with(folder, command, programs, **variables):
    """Run a config's command in a shell in which `programs` are one-line scripts."""
    for program, script in programs.items():
        (folder / program).write_text(f"#!/bin/sh\n{script}\n")
        (folder / program).chmod(0o700)
    variables |= {"PATH": f"{folder}:{os.defpath}", "HOME": str(folder)}
    return subprocess.run(["bash", "-c", command], env=variables, capture_output=True, text=True)


@BOTH
def test_an_unedited_file_is_refused_with_its_line_before_any_machine_is_contacted(name):
    file = ROOT / f"cluster/{name}.yaml"
    yaml_error = pytest.raises(yaml.YAMLError, match=rf"(?s)REPLACE_WITH.*{name}.yaml\", line")
    with yaml_error, file.open() as opened:
        yaml.safe_load(opened)
    with pytest.raises(yaml.YAMLError, match="REPLACE_WITH"):
        create_or_update_cluster(str(file))


@BOTH
def test_every_node_has_the_token_in_its_users_home_and_the_dashboard_is_closed(clusters, name):
    cluster = clusters[name]
    for machine in (cluster.head, cluster.worker):
        assert f"auth_token:{HOME}/.ray/auth_token" in machine.ran("docker run")
        assert "RAY_AUTH_MODE=token" in machine.ran("ray start")
    assert "--dashboard-host=127.0.0.1" in cluster.head.ran("ray start")


@BOTH
def test_a_workers_container_is_given_the_gpus(clusters, name):
    started = clusters[name].worker.ran("docker run")
    assert "--runtime=nvidia" in started and "NVIDIA_VISIBLE_DEVICES=all" in started


@BOTH
def test_the_head_is_given_the_key_that_opens_the_workers(clusters, name):
    assert clusters[name].head.ran(f"tumorboard:{HOME}/ray_bootstrap_key.pem").count("rsync") == 1


def test_both_kinds_of_instance_start_from_the_users_ami(clusters):
    started = {one["InstanceType"]: one["ImageId"] for one in clusters["instances"]}
    assert started == dict.fromkeys(["m6i.2xlarge", "g5.2xlarge"], clusters["ami"])


def test_aws_nodes_log_in_to_the_registry_before_they_pull(clusters, tmp_path):
    for machine in (clusters["aws"].head, clusters["aws"].worker):
        order = [machine.commands.index(machine.ran(f"docker {s}")) for s in ("login", "pull")]
        assert order == sorted(order)
    config = edited("aws")
    programs = {"aws": '[ "$1" = sts ] && echo 123 || echo word', "docker": 'cat; echo "$5"'}
    said = run_with(tmp_path, config["initialization_commands"][0], programs).stdout
    assert said.split() == ["word", f"123.dkr.ecr.{config['provider']['region']}.amazonaws.com"]


@BOTH
@pytest.mark.parametrize(("node", "kind", "needed"), [("head", 0, 13 + 39 + 10), ("worker", 1, 39)])
def test_the_caches_have_room_for_the_full_brats_set(clusters, name, node, kind, needed):
    started = getattr(clusters[name], node).ran("docker run")
    (limit,) = map(int, re.findall(r"TUMORBOARD_CACHE_GB=(\d+)", started))
    assert limit > needed
    if name == "aws":
        config = list(edited(name)["available_node_types"].values())[kind]["node_config"]
        # The rest is for the AMI and the image.
        assert config["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] >= limit + 100


@BOTH
@pytest.mark.parametrize("node", ["head", "worker"])
def test_ray_does_not_inherit_the_launchers_single_thread(name, node, tmp_path):
    command = edited(name)[f"{node}_start_ray_commands"][-1]
    ray = {"ray": "echo ${OMP_NUM_THREADS-unset}"}
    assert run_with(tmp_path, command, ray, OMP_NUM_THREADS="1").stdout == "unset\n"


def test_a_lab_starts_all_its_machines_with_the_autoscaler_that_counts_them(clusters, tmp_path):
    config = clusters["lab"].config
    (kind,) = config["available_node_types"].values()
    assert kind["min_workers"] == 3
    command, ray = config["head_start_ray_commands"][-1], {"ray": "echo $RAY_enable_autoscaler_v2"}
    assert run_with(tmp_path, command, ray, RAY_enable_autoscaler_v2="1").stdout == "0\n"


@pytest.mark.parametrize(
    ("gpu", "runtimes", "refused"),
    [("true", "runc", True), ("true", "nvidia-container-runtime", False), ("false", "runc", False)],
)
def test_a_lab_machine_whose_docker_cannot_use_its_gpus_is_refused(
    gpu, runtimes, refused, tmp_path
):
    (command,) = edited("lab")["initialization_commands"]
    result = run_with(tmp_path, command, {"nvidia-smi": gpu, "docker": f"echo {runtimes}"})
    assert (result.returncode, "nvidia-ctk" in result.stdout) == (refused, refused)


@pytest.mark.parametrize(("owner", "refused"), [(1000, False), (1007, True)])
def test_an_image_whose_user_cannot_read_the_token_is_refused(owner, refused, tmp_path):
    (command,) = edited("lab")["setup_commands"]
    result = run_with(tmp_path, command, {"stat": f"echo {owner}", "id": "echo 1000"})
    assert (result.returncode, f"USER_ID={owner}" in result.stdout) == (refused, refused)


def test_the_aws_cluster_is_planned_for_by_what_it_can_grow_to():
    config = edited("aws")
    assert workers_in(config) == [{"CPU": 8, "GPU": 1}] * 8
    assert len(workers_in(config | {"max_workers": 3})) == 3
