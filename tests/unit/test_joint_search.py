"""The search over a mask's weights and decoding, and the expected Dice, on synthetic outputs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from tumorboard.datasets.cache import Cache
from tumorboard.datasets.mask_scheme import BRATS_SCHEMES
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.genetic import evolve
from tumorboard.ensemble.joint_search import JointProblem
from tumorboard.ensemble.methods import WeightSearch
from tumorboard.ensemble.predictions import OutOfFold, pack
from tumorboard.ensemble.quality import fit_quality, measure_quality
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.ensemble.samples import Samples
from tumorboard.scans.scan import Grid
from tumorboard.tasks.mask_decodings import MaskDecodings
from tumorboard.tasks.segmentation import Segmentation
from tumorboard.workers import on_threads

SHAPE, SPACING = (30, 36, 26), (2.0, 2.0, 2.0)
TASK = Segmentation(scheme=next(one for one in BRATS_SCHEMES if len(one.regions) == 3))
# These synthetic members draw the true edge at one half.
DECODINGS = MaskDecodings(TASK.decodings(SPACING)[1], SPACING)
RADII = np.array([9.0, 6.5, 4.5])


def distances(centre):
    return np.linalg.norm(np.moveaxis(np.indices(SHAPE), 0, -1) - centre, axis=-1)


def answer(centre, radii, softness=0.6):
    return 1 / (1 + np.exp((distances(centre) - radii[:, None, None, None]) / softness))


def predictions_of(folder, cases):
    """Each case is (truth, a member's answer, another's...)."""
    members = [
        Cache.write(
            folder / str(place),
            ({"probabilities": pack(case[place]), "target": pack(case[0])} for case in cases),
        )
        for place in range(1, len(cases[0]))
    ]
    descriptors = np.random.default_rng(0).normal(size=(len(cases), 3))
    return OutOfFold(members, np.arange(len(cases)), descriptors, on_threads(1))


def cases_with(errors, count=8):
    """`errors(random)` gives how far each member's radii are off."""
    random = np.random.default_rng(1)
    centres = random.uniform(12, 15, (count, 3))
    return [
        (answer(centre, RADII) > 0.5, *(answer(centre, RADII + off) for off in errors(random)))
        for centre in centres
    ]


def searched(predictions, costs=(1, 1)):
    joint = JointProblem.draw(DECODINGS, predictions, np.array(costs))
    search = WeightSearch(["a", "b"], [EnsembleSpec()], Samples.draw(predictions, "brier"), joint)
    random = np.random.default_rng(0)
    found = [
        evolve(problem, problem.first_population(12, random), 12, 0)[0][0]
        for problem in search.search_problems()
    ]
    return search.methods(found)


def dice(method, cases):
    weights = method.routing.by_output(np.array(method.routing.weights))
    task = method.task
    counts = [task.count(task.cleaned(fuse(members, weights)), real) for real, *members in cases]
    return np.mean([*map(task.quality, counts)])


@pytest.fixture(scope="module")
def speckled(tmp_path_factory):
    cases = cases_with(lambda random: random.normal(0, 0.7, (2, 3)), 3)
    speck = answer((4, 31, 21), np.array([2.6, 2.1, -5]))
    cases = [(real, *(np.maximum(one, speck) for one in members)) for real, *members in cases]
    predictions = predictions_of(tmp_path_factory.mktemp("speckled"), cases)
    return cases, JointProblem.draw(DECODINGS, predictions, np.ones(2))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.floats(-0.4, 0.4), min_size=11, max_size=11), st.sampled_from([-0.9, 0.5]))
def test_the_sample_scores_a_candidate_as_the_whole_masks_do(speckled, genes, sizes):
    (cases, problem), genes = speckled, np.array([*genes, *[sizes] * 6])
    task, weights = problem.task(genes), problem.weights(genes)
    counts = [
        task.count(task.cleaned(fuse(members, weights)), real, Grid(SHAPE, SPACING), False)
        for real, *members in cases
    ]
    exact = task.patient_losses(np.array(counts), np.arange(3)) / 3
    assert problem.patient_losses(genes) == pytest.approx(exact, abs=0.03)


def test_shrinking_never_favours_a_member_that_the_search_left_out(speckled):
    problem, genes = speckled[1], np.array([0.5, -0.9, 0, 0.4, -0.9, 1, 1, 1, *[0.2] * 9])
    shares = [problem.weights(problem.shrunk(genes, trust))[1] for trust in (0, 0.25, 0.5, 1)]
    assert (shares[0] == 0.5).all() and not shares[-1].any() and (np.diff(shares, axis=0) < 0).all()


def test_each_region_goes_to_the_member_that_draws_it_well(tmp_path):
    cases = cases_with(lambda _: [np.array([0, 0, 2.0]), np.array([-3.0, 0, 0])])
    methods = searched(predictions_of(tmp_path, cases))
    routing = methods["routed"].routing
    whole, _, enhancing = routing.by_output(np.array(routing.weights)).T
    assert enhancing[0] < min(0.45, whole[0])
    assert dice(methods["routed"], cases) > dice(methods["plain mean"], cases) + 0.05


def test_luck_on_six_patients_does_no_harm_to_others(tmp_path):
    cases = cases_with(lambda random: random.normal(0, 0.8, (2, 3)), 46)
    methods = searched(predictions_of(tmp_path, cases[:6]))
    plain, served, raw = (
        dice(methods[name], cases[6:]) for name in ("plain mean", "routed", "genetic search")
    )
    assert served > plain - 0.003 and served > raw


def test_a_costly_member_that_only_harms_is_not_run(tmp_path):
    cases = cases_with(lambda random: [np.zeros(3), random.choice([-3.0, 3.0], 3)])
    assert searched(predictions_of(tmp_path, cases), (1, 9))["routed"].routing.weights == (1, 0)


def test_the_expected_dice_follows_the_true_one_and_doubts_an_empty_mask(tmp_path):
    random, centre = np.random.default_rng(2), np.full(3, 13.0)
    cases = [
        (
            answer(centre, RADII) > 0.5,
            *(answer(centre + random.normal(0, off, 3), RADII, 0.3 + off / 3) for _ in "ab"),
        )
        for off in np.linspace(0.1, 3, 16)
    ]
    image = ndimage.gaussian_filter(random.random((1, 32, 32, 32)), 2)
    predictions = predictions_of(tmp_path, cases).by_answer(TASK, [image] * 16)
    signs, qualities = measure_quality(TASK, predictions, [np.full(2, 0.5)] * 16)
    knowledge = WeightSearch(["a", "b"], [], Samples.draw(predictions, "brier")).knowledge
    knowledge = replace(knowledge, qualities=qualities)
    fitted = fit_quality(TASK, signs, knowledge, predictions.descriptors)

    def expected(own, place, patient=None):
        return TASK.expected_quality(own, fitted.parameters, *knowledge.nearby(place, patient))

    guesses = [*map(expected, signs, predictions.descriptors, range(16))]
    assert np.corrcoef(guesses, qualities)[0, 1] > 0.8
    assert np.abs(np.subtract(guesses, qualities)).mean() < 0.08
    nothing = np.full((3, *SHAPE), 1e-4, np.float32)
    place = TASK.describe(nothing, image)
    assert expected(TASK.quality_signs(nothing, [nothing]), place) < 0.1


def test_an_empty_mask_is_as_uncertain_as_its_likeliest_spot():
    faint = np.zeros((3, *SHAPE), np.float32)
    faint[0, 5, 5, 5] = 0.4
    assert TASK.uncertainty(faint) == pytest.approx(0.4)
