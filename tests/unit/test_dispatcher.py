import time

from tumorboard.pipeline.dispatcher import NODE_LOST, STOPPED, Dispatcher


def test_lost_nodes_do_not_count_against_a_member_and_other_failures_do():
    dispatcher = Dispatcher([("a", None)], runs=1)
    for kind in [NODE_LOST] * 5 + [STOPPED] * 3:
        assert dispatcher.take(0, "node").name == "a"
        dispatcher.set_back(0, kind, "")
    assert dispatcher.take(0, "node") is None
    assert dispatcher.status().left_out["a"].startswith(STOPPED)


def test_a_member_whose_turn_comes_after_the_deadline_is_left_out_not_trained_for_a_step():
    dispatcher = Dispatcher([("a", None), ("b", None)], runs=1)
    dispatcher._deadline = time.monotonic() + 100
    assert 40 < dispatcher.take(0, "node").seconds <= 50
    dispatcher.finish(0)
    dispatcher._deadline = time.monotonic() - 1
    assert dispatcher.take(0, "node") is None
    assert (dispatcher.status().finished, [*dispatcher.status().left_out]) == ({"a"}, ["b"])
