import math

from hypothesis import given
from hypothesis import strategies as st

from tumorboard.training.schedule import Schedule


def run(steps=None, most_steps=10**6, seconds=math.inf, pace=lambda now: 0.1):
    now = 0.0
    schedule, shares = Schedule(steps, most_steps, seconds, lambda: now), []
    for share in schedule:
        shares.append(share)
        now += pace(now)
    return schedule, shares, now


@given(seconds=st.floats(30, 300), pace=st.floats(0.02, 0.3))
def test_a_budget_becomes_a_step_count_that_fills_it_and_repeats_exactly(seconds, pace):
    schedule, shares, took = run(seconds=seconds, pace=lambda now: pace)
    assert 0.93 * seconds < took <= seconds + pace
    assert not schedule.hurried
    assert run(steps=schedule.steps_done)[1] == shares


@given(st.floats(0, 60))
def test_a_long_run_allows_for_a_pause_each_minute(offset):
    def pace(now):
        return 2.5 if (now + offset) % 60 < 0.05 else 0.05

    schedule, _, took = run(seconds=1800, pace=pace)
    assert not schedule.hurried and took > 0.93 * 1800


@given(st.floats(1, 1.06))
def test_a_drift_of_a_few_percent_does_not_hurry_it(drift):
    assert not run(seconds=600, pace=lambda now: 0.1 if now < 200 else 0.1 * drift)[0].hurried


def test_time_that_is_freed_while_the_rate_holds_is_used():
    now = 0.0
    schedule = Schedule(None, 10**6, 100, lambda: now)
    for step, _ in enumerate(schedule):
        now += 0.1
        if step == 200:
            schedule.extend(400 - now)
    assert 370 < now <= 400 and not schedule.hurried


def test_when_the_machine_slows_down_the_rate_still_falls_to_nothing_in_time():
    schedule, shares, took = run(seconds=100, pace=lambda now: 0.1 if now < 50 else 0.4)
    assert schedule.hurried and took < 100.5 and shares[-1] < 0.02


def test_steps_that_cannot_fit_are_cut_and_said_to_be():
    schedule, shares, took = run(steps=5000, seconds=60)
    assert schedule.hurried and took <= 60.2 and shares[-1] < 0.02


def test_small_data_stops_early_and_no_time_at_all_still_gives_a_step():
    assert len(run(most_steps=90, seconds=1000)[1]) == 90
    assert 1 <= len(run(seconds=-3)[1]) <= 3
