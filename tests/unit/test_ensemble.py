import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from tumorboard.ensemble.fusion import best_single, fuse, greedy_selection
from tumorboard.ensemble.genetic import champion, evolve, migrate
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.methods import WeightSearch
from tumorboard.ensemble.router import choose, lean, route
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.ensemble.samples import Samples, sample_case


def samples_from(chance_of_truth, patients, descriptors=None, loss="log_loss"):
    """Two classes, from (members, cases) probabilities of the true one."""
    truth = np.array([True, False])
    descriptors = np.zeros((len(patients), 1)) if descriptors is None else descriptors
    samples = [
        sample_case([np.array([p, 1 - p]) for p in case], truth, 1) for case in chance_of_truth.T
    ]
    return Samples.gather(samples, patients, descriptors, loss)


def searched(samples, generations=15):
    start = samples.first_population(16, np.random.default_rng(0))
    return champion(samples, [evolve(samples, start, generations, seed=0)[0]])


def knowledge_of(samples):
    return WeightSearch([], [], samples).knowledge


def fitted(samples, *specs):
    names = [f"m{number}" for number in range(samples.members)]
    search = WeightSearch(names, [EnsembleSpec(**spec) for spec in specs or [{}]], samples)
    return search.methods([searched(problem) for problem in search.search_problems()])


@pytest.mark.parametrize("rule", ["routed", "select"])
def test_the_router_favours_the_member_that_is_right_on_each_part(rule):
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 5)
    part = patients % 3
    centres = 4 * random.normal(size=(3, 8))
    chances = np.where(part == np.arange(3)[:, None], 0.95, 0.2) + random.uniform(-0.04, 0.04, 300)
    samples = samples_from(chances, patients, centres[part] + random.normal(size=(300, 8)))
    methods = fitted(samples, {"rule": rule, "name": "router"}, {"rule": "mean"})
    for member, centre in enumerate(centres):
        new_scan = (centre + random.normal(size=8)).astype(np.float32)
        assert route(methods["router"].routing, knowledge_of(samples), new_scan)[member] > 0.9
    assert methods["router"].loss < 0.3 * methods["plain mean"].loss


def test_the_router_gains_nothing_from_a_patients_own_slices():
    random = np.random.default_rng(1)
    patients = np.repeat(np.arange(40), 12)
    lucky = random.integers(2, size=40)[patients]
    chances = np.where(lucky == np.arange(2)[:, None], 0.95, 0.3)
    descriptors = random.normal(size=(40, 8))[patients] + 0.01 * random.normal(size=(480, 8))
    methods = fitted(samples_from(chances, patients, descriptors), {}, {"rule": "select"})
    assert methods["routed"].routing.strength == 0
    for name in ("routed", "one member by scan"):
        assert methods[name].loss > 0.95 * methods["plain mean"].loss


def test_weights_stay_at_the_mean_when_members_differ_by_chance_and_leave_it_for_a_dud():
    chances = np.random.default_rng(2).uniform(0.3, 1, (4, 24))
    by_chance = fitted(samples_from(chances, np.arange(24)))
    assert max(by_chance["genetic search"].routing.weights) > 0.35
    assert by_chance["routed"].routing.weights == pytest.approx([0.25] * 4)
    chances[0] = 0.05
    assert fitted(samples_from(chances, np.arange(24)))["routed"].routing.weights[0] < 0.08


def test_each_rule_weighs_only_its_own_members_and_the_first_is_served():
    # Both kinds of case are right only when m2 has between 5/9 and 3/4 of the pair's weight.
    chances = np.array([[0.0] * 4 + [0.8] * 4, [1.0] * 8, [0.9] * 4 + [0.4] * 4])
    methods = fitted(
        samples_from(chances, np.arange(8), loss="error"),
        {"rule": "genetic", "members": ["m0", "m2"]},
        {"rule": "fixed", "members": ["m2", "m1"], "weights": [4, 1]},
        {"rule": "mean", "members": ["m0", "m2"]},
    )
    *_, (name, served) = methods.items()
    assert name == "genetic search: m0 + m2" and served.loss == 0
    assert 5 / 9 < served.routing.weights[2] < 3 / 4 and served.routing.weights[1] == 0
    assert sum(served.routing.weights) == pytest.approx(1)
    assert methods["fixed weights: m2 4 + m1 1"].routing.weights == (0, 0.2, 0.8)
    assert methods["plain mean: m0 + m2"].loss == 0.5


@pytest.mark.parametrize(("distance_weight", "member"), [(0, 1), (0.2, 1), (0.3, 0)])
def test_selection_trades_loss_against_distance(distance_weight, member):
    # The near case gives member 0 a cost of 0.35 + lambda, the far one member 1 0.1 + 2 lambda.
    losses = np.array([[0.35, 0.9], [0.8, 0.1]])
    assert choose(losses, np.array([1.0, 2.0]), distance_weight) == member


def test_the_search_finds_the_optimum_that_can_be_worked_out_by_hand():
    # Two members, each sure on its own cases: the best weights are their shares of the cases.
    chances = np.array([[1.0] * 7 + [0.0] * 3, [0.0] * 7 + [1.0] * 3, [0.01] * 10])
    samples = samples_from(chances, np.arange(10))
    assert searched(samples, 40) == pytest.approx([0.7, 0.3, 0], abs=0.02)
    assert greedy_selection(samples) == pytest.approx([0.7, 0.3, 0], abs=0.02)
    assert best_single(samples).tolist() == [1, 0, 0]


def test_the_loss_is_scikit_learns_with_each_patient_counting_once():
    chances, patients = np.random.default_rng(3).uniform(0.1, 0.9, (2, 6)), [5, 5, 5, 5, 9, 7]
    fused = 0.3 * chances[0] + 0.7 * chances[1]
    expected = log_loss([1] * 6, fused, labels=[0, 1], sample_weight=[0.25] * 4 + [1, 1])
    samples, weights = samples_from(chances, patients), np.array([0.3, 0.7])
    assert samples.mean_losses(weights[None])[0] == pytest.approx(expected, 1e-5)
    assert samples.patient_losses(weights).mean() == pytest.approx(expected, 1e-5)


def test_islands_receive_their_neighbours_best():
    islands = [np.arange(8)[:, None] + 100 * number for number in range(3)]
    assert migrate(islands)[1].ravel().tolist() == [100, 101, 102, 103, 104, 105, 0, 1]
    assert migrate(islands)[0][-2:].ravel().tolist() == [200, 201]


@given(seed=st.integers(0, 10**6), share=st.floats(0, 1))
def test_a_small_sample_of_voxels_gives_nearly_the_whole_volumes_loss(seed, share):
    random = np.random.default_rng(seed)
    truth = np.zeros((1, 30, 40, 20), bool)
    truth[0, 5:15, 10:22, 4:12] = True
    members = [
        np.roll(truth, shift, axis) * random.uniform(0.6, 1, truth.shape).astype(np.float32)
        for shift, axis in ((2, 1), (-3, 2))
    ]
    weights = np.array([share, 1 - share])
    sample = sample_case(members, truth, 600)
    exact = ((fuse(members, weights) - truth) ** 2).sum() / truth.sum()
    assert sample.probabilities.shape == (2, 600, 1)
    assert Samples.gather([sample], [0], np.zeros(1), "brier").case_losses(weights)[
        0
    ] == pytest.approx(exact, 0.12)


@given(seed=st.integers(0, 10**6), members=st.integers(1, 8), strength=st.floats(0, 1e6))
def test_routed_weights_are_always_shares_of_one(seed, members, strength):
    random = np.random.default_rng(seed)
    weights = lean(random.dirichlet(np.ones(members)), random.exponential(size=members), strength)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)


def test_a_knowledge_base_answers_alike_after_saving_and_never_with_the_excluded_patient(tmp_path):
    descriptors = np.random.default_rng(4).normal(size=(50, 6)).astype(np.float32)
    facts = dict.fromkeys(["losses", "misses", "amounts"], np.ones((50, 2)))
    built = KnowledgeBase.build(descriptors, np.arange(50) // 45, **facts)
    built.save(tmp_path / "index", tmp_path / "cases")
    loaded = KnowledgeBase.load(tmp_path / "index", tmp_path / "cases")
    cases, distances = loaded.neighbours(descriptors[7], 5)
    assert cases.tolist() == built.neighbours(descriptors[7], 5)[0].tolist()
    assert (cases[0], distances[0]) == (7, 0)
    others, _ = loaded.neighbours(descriptors[7], 32, not_of_patient=0)
    assert len(others) and others.min() >= 45
