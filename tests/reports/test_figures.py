"""Tables, charts and pictures that must agree with their captions."""

import base64
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.sandbox import RELEASED
from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import MethodResult
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.ensemble.router import Routing
from tumorboard.inference.outcomes import Scored, SelfAssessment
from tumorboard.inference.review import review_scores
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.case_pictures import COLOURS, mask_picture
from tumorboard.reports.case_table import case_rows
from tumorboard.reports.charts import training_charts
from tumorboard.reports.facts import panel_facts
from tumorboard.reports.review import expected_dice_plot
from tumorboard.reports.score_tables import distinct_methods
from tumorboard.scans.scan import Grid, Scan, ScanSource
from tumorboard.tasks import Classification, Segmentation
from tumorboard.tasks.intervals import headline, interval
from tumorboard.tasks.oracle import oracle_shares
from tumorboard.tasks.reporting import reporter_of
from tumorboard.tasks.reporting.reporter import Regions
from tumorboard.tasks.segmentation_exhibits import mask_exhibits

PANEL = Bundle(RELEASED).manifest.panels[1]


@given(seed=st.integers(0, 10**6), members=st.integers(2, 4))
def test_no_member_beats_the_oracle_even_where_regions_come_and_go(seed, members):
    random = np.random.default_rng(seed)
    scored = random.random((members, 5, 3)) < 0.7
    shares = np.stack([random.random(scored.shape) * scored, scored], 1)
    oracle = oracle_shares(list(shares))
    assert headline(oracle) >= max(map(headline, shares)) - 1e-12
    assert np.isclose(oracle, shares).all((1, 3)).any(0).all()


def test_the_oracle_takes_each_patients_best_member():
    shares = [np.array([dice, [1, 1]], float)[..., None] for dice in ([0.9, 0.2], [0.3, 0.6])]
    assert headline(oracle_shares(shares)) == pytest.approx(0.75)


def test_the_searchs_axis_starts_at_zero_and_a_millionth_is_not_drawn():
    def shown(*losses):
        panel = PANEL.model_copy(update={"search_progress": (losses,)})
        charts = [one for one in training_charts(panel) if "search" in one.title]
        return charts, " ".join(panel_facts(panel))

    charts, facts = shown(0.048001, 0.048)
    assert not charts and "its progress is not drawn" in facts
    (chart,), facts = shown(0.5, 0.49)
    svg = base64.b64decode(chart.url.partition(",")[2]).decode()
    assert "2.0%" in chart.caption and re.search(r">0\.0+<", svg) and "not drawn" not in facts


def test_methods_that_repeat_another_are_left_out():
    def distinct(members, weights):
        named = (PANEL.members[0].model_copy(update={"name": name}) for name in members)
        results = [
            MethodResult(method=name, routing=Routing(weights=own), validation_loss=None)
            for name, own in weights.items()
        ]
        panel = PANEL.model_copy(update={"members": tuple(named)})
        return distinct_methods(panel, results, {name: own[0] for name, own in weights.items()})

    alone = dict.fromkeys(["a", "plain mean", "routed"], (1.0,))
    assert distinct("a", alone) == {"routed": ["a", "plain mean"]}
    pair = {"a": (1, 0), "b": (0, 1), "mean": (0.5, 0.5), "best": (0, 1), "routed": (0.5, 0.5)}
    assert distinct("ab", pair) == {"a": [], "b": ["best"], "routed": ["mean"]}


def test_a_chart_by_patient_keeps_each_patients_regions_together():
    dice = np.array([[0.9, 0.1], [0.2, 0.4], [0.8, np.nan]])
    plot, table = mask_exhibits("xy", {"Dice": dice}, np.arange(3), "patient")
    assert [row.heading for row in table.rows] == [1, 0, 2]
    np.testing.assert_equal([one.y for one in plot.series], dice[[1, 0, 2]].T)


def test_a_lesion_is_drawn_on_the_sequence_that_shows_it_and_on_the_right_side():
    truth, predicted = np.zeros((2, 1, 30, 40, 9), bool)
    truth[0, 3:9, 20:30, 6], predicted[0, 20:26, 20:30, 6] = True, True
    array = np.random.default_rng(0).normal(100, 5, (3, 30, 40, 9))
    array[1][truth[0]] -= 40
    scan = Scan("x", array, Grid((30, 40, 9), (1, 1, 1), np.eye(4)), ("t1", "t2", "flair"))
    picture = mask_picture(scan, Regions(["lesion"], predicted, truth))
    assert (picture.view, picture.legend) == (
        "t2, axial slice 7 from below",
        {"lesion": COLOURS[0]},
    )
    drawn = (np.asarray(picture.image) == [*bytes.fromhex(COLOURS[0][1:])]).all(2).any(0)
    # Sixths: the truth is on the patient's left, so on the right of the second panel.
    assert np.flatnonzero(drawn.reshape(6, -1).any(1)).tolist() == [3, 4]


def test_a_rare_classs_interval_is_not_dragged_down_by_resamples_that_lack_it():
    counts = np.eye(2)[[[0, 0]] * 20 + [[1, 1]] * 2]
    measures = reporter_of(Classification(classes=("a", "b"))).measures(counts, np.arange(22), "")
    assert interval([*measures][-1].shares) == (1, 1, 1)


def test_flags_and_expected_dice_are_held_against_the_truth():
    task, rows, cases, outcomes = Segmentation(scheme=BINARY), [], [], {}
    said = [(2, 0.3, True), (4, 0.7, False), (9, 0.9, True), (8, 0.8, False), (None, 1.0, False)]
    for number, (both, expected, flagged) in enumerate(said):
        case = Case(str(number), ScanSource("", ()))
        cases.append(AuditedCase(case, number, False, (4, 5), (2, 3), (4, 5), None, (0, 1), b""))
        voxels = [both, 10, 10] if both else [0, 0, 0]
        rows.append({"served": np.array([[*voxels, np.nan, np.nan, np.nan]])})
        outcomes[case.name] = SelfAssessment(("why",) * flagged, expected, ())
    scored = Scored([Scorecard(task, cases, rows)], outcomes)
    scores = review_scores(scored)
    assert (scores.scans, scores.flagged, scores.failures, scores.failures_flagged) == (5, 2, 2, 1)
    true, expected = [0.2, 0.4, 0.9, 0.8], [0.3, 0.7, 0.9, 0.8]
    assert scores.expected_dice_error == pytest.approx(0.1)
    assert scores.expected_dice_correlation == pytest.approx(np.corrcoef(true, expected)[0, 1])
    assert expected_dice_plot(scored).series[1].y.tolist() == pytest.approx([0.2, 0.9])
    first, *_, empty = case_rows(scored)
    assert (first["expected_dice"], first["true_area_mm2"], empty["dice"]) == (0.3, 60, None)
