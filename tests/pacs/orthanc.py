"""A real Orthanc, reached on loopback alone.

Debian's build always listens on every interface. So it runs in a network namespace of its own, in
which this file, run as a script, relays to it from a socket that was bound to 127.0.0.1 outside.
"""

import asyncio
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

USER, PASSWORD = "radiologist", "for-tests-only"
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_INNER_PORT = 8042
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_OWN_NETWORK = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def program():
    return shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin")


def why_not():
    if not (program() and PLUGIN.exists()):
        return "Orthanc and its DICOMweb plugin are not installed"
    if subprocess.run([*_OWN_NETWORK, "true"], capture_output=True).returncode:
        return "this user may not make a network namespace for Orthanc"
    return None


@contextmanager
def orthanc(folder):
    """Yields its address. It keeps what it stores in the folder."""
    settings = {
        "StorageDirectory": str(folder / "storage"),
        "HttpPort": _INNER_PORT,
        "DicomServerEnabled": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {USER: PASSWORD},
        "Plugins": [str(PLUGIN)],
        "SyncStorageArea": False,
        "HttpThreadsCount": 8,
        "HttpRequestTimeout": 600,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [*_OWN_NETWORK, sys.executable, __file__, folder, str(listener.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        relay = subprocess.Popen(command, pass_fds=[listener.fileno()], **pipes)
        port = listener.getsockname()[1]
    with relay:  # which closes its input, and waits for it
        assert relay.stdout.readline() == b"ready\n", (folder / "orthanc.log").read_text()
        yield f"http://127.0.0.1:{port}"


def ask(method, url, **content):
    """On a new connection each time, as Orthanc closes an idle one within a second."""
    reply = requests.request(method, url, auth=(USER, PASSWORD), proxies={"http": ""}, **content)
    reply.raise_for_status()
    return reply


async def _copy(reader, writer):
    with suppress(OSError):
        while content := await reader.read(2**16):
            writer.write(content)
            await writer.drain()
    writer.close()


async def _relay(listener):
    """Until the input is closed, as it is too when the tests are killed."""

    async def connect(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", _INNER_PORT)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))

    await asyncio.start_server(connect, sock=listener)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


def _serve(folder, listener):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    log = folder / "orthanc.log"
    log.write_text("")
    server = subprocess.Popen([program(), f"--logfile={log}", folder / "orthanc.json"])
    try:
        deadline = time.monotonic() + 600
        while "Orthanc has started" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                return
            time.sleep(0.05)
        asyncio.run(_relay(listener))
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
