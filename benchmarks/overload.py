"""The service at twice what it can answer: its statuses and its memory, minute by minute.

python benchmarks/overload.py MODEL FOLDER_OF_SCANS [MINUTES [REQUESTS_A_SECOND]]
"""

import asyncio
import itertools
import sys
import time
from collections import Counter
from pathlib import Path

from load import closed_loop, exchange, free_port, request_for, server
from measure import tree_memory


async def flood(port, requests, rate, minutes, process):
    """Requests are sent by the clock, whether or not the earlier ones have been answered."""
    statuses, idle, under_way = Counter(), [], set()

    async def send(request):
        try:
            while idle and idle[-1][0].at_eof():
                idle.pop()[1].close()
            connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            status, _ = await exchange(connection, request)
            idle.insert(0, connection)
        except (OSError, asyncio.IncompleteReadError) as error:
            status = type(error).__name__
        statuses[status] += 1

    started, sent, turns = time.monotonic(), 0, itertools.cycle(requests)
    for minute in range(1, minutes + 1):
        while (elapsed := time.monotonic() - started) < 60 * minute:
            for _ in range(sent, sent := max(sent, int(elapsed * rate))):
                under_way.add(task := asyncio.create_task(send(next(turns))))
                task.add_done_callback(under_way.discard)
            await asyncio.sleep(0.005)
        memory = await asyncio.to_thread(tree_memory, process)
        print(f"minute {minute}: {dict(statuses)}, {memory / 1e6:.0f} MB", flush=True)
    await asyncio.gather(*under_way)


def main(model, folder, minutes=10, rate=0):
    requests = [request_for(path) for path in sorted(Path(folder).iterdir())[:500]]
    command = [sys.executable, "-m", "tumorboard", "serve", model, "--port", port := free_port()]
    with server(command, port, requests[0]) as process:
        closed_loop(port, requests, 16, 2)
        capacity, _ = closed_loop(port, requests, 16, 5)
        print(f"capacity {capacity:.0f} a second", flush=True)
        asyncio.run(flood(port, requests, float(rate) or 2 * capacity, int(minutes), process))


if __name__ == "__main__":
    main(*sys.argv[1:])
