import asyncio
import threading

import pytest

from tumorboard.serving.batching import MAX_BATCH, Batcher


class Work:
    """Doubles numbers, once it is let go."""

    def __init__(self):
        self.go, self.started, self.finished = threading.Event(), [], []

    def __call__(self, items, checkpoint):
        self.started.append(items)
        assert self.go.wait(120)
        checkpoint()
        self.finished.append(items)
        return [2 * item for item in items]


async def submitted(batcher, kinds):
    tasks = [asyncio.create_task(batcher(*pair)) for pair in enumerate(kinds)]
    await asyncio.sleep(0)
    return tasks


@pytest.mark.parametrize(
    ("kinds", "most_threads", "batches"),
    [
        (["a", "a", "b", None, None, "a"], 1, [[0], [1, 5], [2], [3], [4]]),
        (["a"] * (MAX_BATCH + 2), 1, [[0], [*range(1, MAX_BATCH + 1)], [MAX_BATCH + 1]]),
        (["a"] * 11, 4, [[0], [*range(1, 9)], [9, 10]]),
    ],
)
def test_what_waits_shares_a_batch_with_its_own_kind(kinds, most_threads, batches):
    async def run():
        tasks = await submitted(Batcher(work, 1, most_threads), kinds)
        work.go.set()
        return await asyncio.gather(*tasks)

    work = Work()
    assert asyncio.run(run()) == [2 * number for number in range(len(kinds))]
    assert sorted(work.started) == batches


def test_cancelled_work_stops_if_it_runs_and_never_starts_if_it_waits():
    async def run():
        running, waiting, wanted = await submitted(Batcher(work, 1, 1), "aaa")
        running.cancel()
        waiting.cancel()
        await asyncio.wait([running, waiting])
        work.go.set()
        return await wanted

    work = Work()
    assert asyncio.run(run()) == 4
    assert (work.started, work.finished) == ([[0], [2]], [[2]])
