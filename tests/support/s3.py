"""Real S3 servers on loopback."""

import json
import random
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import boto3
import pytest
from botocore.config import Config

from support.sandbox import BIN, free_port, wait_for

KEY = "for-tests-only"


def settings_for(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "2",
        "NO_PROXY": "127.0.0.1",
    }


def client_for(settings):
    return boto3.client(
        "s3",
        settings["AWS_DEFAULT_REGION"],
        endpoint_url=settings["AWS_ENDPOINT_URL"],
        aws_access_key_id=KEY,
        aws_secret_access_key=KEY,
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )


def _ports_with_room_above(count):
    """SeaweedFS listens for gRPC 10,000 above each port."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            port = random.SystemRandom().randrange(12_000, 22_000)
            with suppress(OSError):
                for one in (port, port + 10_000):
                    held.enter_context(socket.create_server(("127.0.0.1", one)))
                ports.append(port)
    return ports


def _seaweedfs(folder):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    credentials = [{"accessKey": KEY, "secretKey": KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(("master", "volume", "filer", "s3"), _ports_with_room_above(4), strict=True))
    return ports["s3"], [
        *(weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false"),
        *(f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0", "-volume.max=100"),
        *("-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s"),
        *(f"-{part}.port={port}" for part, port in ports.items()),
    ]


@contextmanager
def s3_server(kind, folder):
    """Yields the AWS variables that reach it, and its process. It has a bucket `tests`."""
    if kind == "moto":
        command = [BIN / "moto_server", "-H", "127.0.0.1", "-p", str(port := free_port())]
    else:
        port, command = _seaweedfs(folder)
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    client = client_for(settings := settings_for(port))

    def is_ready():
        assert process.poll() is None, (folder / "server.log").read_text()
        with suppress(Exception):
            client.create_bucket(Bucket="tests")
        with suppress(Exception):
            return client.put_object(Bucket="tests", Key="ready", Body=b"yes" * 1000)

    try:
        wait_for(is_ready, 90)
        yield settings, process
    finally:
        process.kill()
        process.wait()
