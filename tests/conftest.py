import secrets
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from support.s3 import s3_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUMORBOARD_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def s3_servers(tmp_path_factory):
    """A function from a kind of server to its AWS variables. Each is started when first needed."""
    with ExitStack() as running:
        yield cache(
            lambda kind: running.enter_context(s3_server(kind, tmp_path_factory.mktemp(kind)))[0]
        )


@pytest.fixture(params=["moto", "seaweedfs"])
def s3(request, s3_servers, monkeypatch):
    """A prefix of this test's own, with this process pointed at its server."""
    for name, value in s3_servers(request.param).items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{secrets.token_hex(4)}"
