"""Starting a server, and a client light enough to share its cores."""

import asyncio
import itertools
import socket
import statistics
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

EDGE = "edge-of-the-part"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def request_for(*paths):
    """One scan, which may be several files."""
    body = b""
    for path in paths:
        disposition = f'Content-Disposition: form-data; name="file"; filename="{path.name}"'
        body += f"--{EDGE}\r\n{disposition}\r\n\r\n".encode() + path.read_bytes() + b"\r\n"
    body += f"--{EDGE}--\r\n".encode()
    head = (
        f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        f"Content-Type: multipart/form-data; boundary={EDGE}\r\n\r\n"
    )
    return head.encode() + body


async def exchange(connection, request):
    """The status and the body."""
    reader, writer = connection
    writer.write(request)
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    status, length = int(head.split()[1]), head.partition(b"content-length:")[2]
    if length:
        return status, await reader.readexactly(int(length.split()[0]))
    return status, await reader.readuntil(b"0\r\n\r\n")  # Serve's proxy answers in chunks


def closed_loop(port, requests, clients, seconds):
    """Each client sends a request when it has its last answer. Returns the rate and the median."""

    async def client(turns, times, until):
        connection = await asyncio.open_connection("127.0.0.1", port, limit=2**28)
        while (started := time.perf_counter()) < until:
            status, body = await exchange(connection, requests[next(turns) % len(requests)])
            assert status == 200, body
            times.append(time.perf_counter() - started)
        connection[1].close()

    async def run():
        turns, times, started = itertools.count(), [], time.perf_counter()
        await asyncio.gather(*(client(turns, times, started + seconds) for _ in range(clients)))
        return len(times) / (time.perf_counter() - started), statistics.median(times)

    return asyncio.run(run())


@contextmanager
def server(command, port, request):
    """Yields its process once it answers, and ends it and its children afterwards."""
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    try:
        while True:
            assert process.poll() is None, f"{command} ended"
            with suppress(OSError, AssertionError, asyncio.IncompleteReadError):
                closed_loop(port, [request], 1, 0.01)
                break
            time.sleep(0.3)
        yield process
    finally:
        family = process.children(recursive=True) if process.poll() is None else []
        with suppress(psutil.Error):
            process.terminate()
        psutil.wait_procs([process], 10)
        for member in [process, *family]:
            with suppress(psutil.Error):
                member.kill()
