import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tumorboard.pipeline import work_queue
from tumorboard.pipeline.work_queue import WorkerReport, WorkQueue
from tumorboard.training.failures import NODE_LOST, OUT_OF_MEMORY, STOPPED


def queue_of(count, seconds=800, **options):
    return WorkQueue(dict.fromkeys(map(str, range(count))), time.monotonic() + seconds, **options)


def test_lost_nodes_do_not_count_against_a_member_and_other_failures_do():
    queue = queue_of(1)
    for failure in [NODE_LOST] * 5 + [STOPPED] * 3:
        assert queue.take(0, "node").name == "0"
        queue.record(0, WorkerReport(failure=failure))
    assert queue.take(0, "node") is False
    assert queue.status().left_out["0"].startswith(f"{OUT_OF_MEMORY}, on the last of 8 tries")


def test_a_run_gets_no_new_item_until_its_report_has_arrived():
    queue = queue_of(2)
    queue.take(0, "node")
    assert queue.take(0, "node") is True
    queue.record(0, WorkerReport())
    assert queue.take(0, "node").name == "1" and queue.status().finished == {"0"}


def test_after_the_deadline_kept_weights_are_validated_and_nothing_is_trained_for_a_step():
    queue = queue_of(2, seconds=-1, trained=["1"])
    assert queue.take(0, "node").name == "1" and [*queue.status().left_out] == ["0"]


def test_time_is_shared_among_the_workers_that_have_come_and_grows_as_more_do():
    queue = queue_of(8)
    queue.take(0, "node")
    assert queue.time_left(0) == pytest.approx(100, abs=1)
    for run in range(1, 8):
        queue.take(run, "node")
    assert queue.time_left(0) == pytest.approx(800, abs=1)


@given(items=st.integers(1, 20), runs=st.integers(1, 8), later=st.integers(0, 2))
def test_every_item_gets_its_share_and_all_end_by_the_deadline(items, runs, later):
    with pytest.MonkeyPatch.context() as patch:
        now, ends, shares = 0.0, {}, []
        patch.setattr(work_queue, "time", type("Clock", (), {"monotonic": lambda: now}))
        queue = WorkQueue(dict.fromkeys(map(str, range(items))), 840, later)
        free = list(range(runs))
        while True:
            for run in [run for run in free if queue.take(run, "node")]:
                shares.append(queue.time_left(run))
                ends[run] = now + shares[-1]
            if not ends:
                break
            free = [min(ends, key=ends.get)]
            now = ends.pop(free[0])
            queue.record(free[0], WorkerReport())
    rounds = work_queue.rounds_for(items, runs) + later
    assert len(shares) == items and min(shares) >= 840 / rounds - 1e-6 and now <= 840 + 1e-6
