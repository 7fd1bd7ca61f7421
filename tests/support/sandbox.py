"""Running the installed command as a user would, in a home of its own."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Manifest
from tumorboard.bundles.writer import seal

BIN = Path(sys.executable).parent
TINY = f"{Path(__file__).parent / 'tiny_models.py'}:tiny"
PICTURES = Path(__file__).parents[1] / "released/format_1/pictures"
(RELEASED,) = (PICTURES / "store").glob("2*")
QUICK_SEARCH = {"islands": 2, "rounds": 2, "generations": 4}


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir()
        self._calls = folder / "outside-calls.log"
        self._calls.touch()
        # Without the switches that the product has to set by itself.
        ours = ("RAY_", "ORT_", "TUMORBOARD_", "XDG_", "AWS_")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)} | {
            "HOME": str(self.home),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parent / "guard"),
            # Shared, or each new home would have its fonts listed again.
            "MPLCONFIGDIR": str(folder.parent / "matplotlib"),
            "OUTSIDE_CALLS": str(self._calls),
            "TUMORBOARD_HOME": str(self.home / "tumorboard"),
        }

    def run(self, *arguments, program="tumorboard", succeeds=True, **variables):
        done = subprocess.run(
            [BIN / program, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done

    @contextmanager
    def started(self, *arguments, until, program="tumorboard", **variables):
        """Yields the process and the match, once its output matches `until`."""
        log = self.folder / f"{program}-{time.monotonic_ns()}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [BIN / program, *map(str, arguments)],
                cwd=self.folder,
                env=self.environment | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        process.output = log.read_text
        try:
            wait_for(lambda: re.search(until, log.read_text()) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield process, re.search(until, log.read_text())
        finally:
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.send_signal(signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5 if program == "ray" else 30)
                for member in [*family, process]:
                    with suppress(psutil.Error):
                        member.kill()

    def write_job(self, name="job.yaml", **job):
        (self.folder / name).write_text(yaml.safe_dump(job))
        return name

    def outside_calls(self):
        return self._calls.read_text()

    def scratch_files(self):
        return [path for path in (self.home / "tumorboard/scratch").rglob("*") if path.is_file()]

    def last_run(self):
        return max((self.home / "tumorboard/runs").glob("2*"))

    def allow_own_ray(self):
        """What a user who starts Ray by hand must set, to keep it on this machine."""
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment |= {
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())


def copy_as(bundle, version, store, **changes):
    """The same bundle under another version's name, sealed afresh and not yet current."""
    copy = shutil.copytree(bundle, store / version)
    content = Bundle(bundle).manifest.model_dump() | {"version": version} | changes
    seal(copy, Manifest.model_validate(content))
    return copy


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


def still_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def assert_listening_on_loopback_only(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            addresses |= {connection.laddr.ip for connection in listening}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def read_table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
