import math

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from torch.nn import functional

from tumorboard.ensemble.bee_colony import Colony, select_features
from tumorboard.members.adapters import WithFeatures
from tumorboard.members.build import build_member
from tumorboard.members.fuzzy import FuzzyLayer
from tumorboard.members.heads import MODELS as HEADS
from tumorboard.members.published.nas_unet import Cell
from tumorboard.members.published.pdcnn import CrossChannelNorm, Pdcnn, SameConv
from tumorboard.members.published.transformer import sinusoidal_positions
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.preprocess.fuzzy_c_means import fuzzy_c_means
from tumorboard.preprocess.steps import Clahe, Median, SkullStrip
from tumorboard.preprocess.texture import Texture, brightest_cluster
from tumorboard.training.augment import diffuse


@pytest.mark.parametrize("shape", [(1, 3), (3, 1, 1)])
def test_the_fuzzy_layer_gives_equations_4_to_6_and_learns_alpha_and_beta(shape):
    layer = FuzzyLayer()
    layer.alpha.data.fill_(math.log(3))
    layer.beta.data.fill_(1)
    # Features 0, 1, 2 have memberships 1/4, 1/2, 3/4, and pool to 2/3, 4/3, 8/5.
    output = layer(torch.arange(3.0).reshape(1, 1, *shape)).flatten()
    assert output.tolist() == pytest.approx([1 / 6, 2 / 3, 6 / 5], 1e-3)
    output.sum().backward()
    assert layer.alpha.grad != 0 and layer.beta.grad != 0


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        *((f"monai/{name}", (16, 16, 16)) for name in ("UNet", "SegResNet", "DynUNet")),
        ("monai/SwinUNETR", (64, 64)),
        *((f"tumorboard/{name}", (64, 64)) for name in ("unet3plus", "transformer", "nas_unet")),
        ("smp/Unet", (32, 32, 4)),
    ],
)
def test_every_fuzzy_layer_of_a_segmenter_shapes_its_output(model, shape):
    spec = MemberSpec(model=model, pretrained=False, fuzzy=True)
    network = build_member(spec, IOSpec(1, 1, shape, True), 0).network
    network(torch.rand(1, 1, *shape)).sum().backward()
    layers = [layer for layer in network.modules() if isinstance(layer, FuzzyLayer)]
    assert len(layers) >= 3 and all(layer.alpha.grad != 0 for layer in layers)


def test_positions_are_equations_8_and_9():
    expected = [math.sin(3), math.cos(3), math.sin(0.03), math.cos(0.03)]
    assert sinusoidal_positions(5, 4)[3].tolist() == pytest.approx(expected, 1e-5)


def test_a_cell_is_wired_as_its_genotype_says():
    edges = [("max_pool", 0), ("avg_pool", 1), ("identity", 2), ("max_pool", 1)]
    cell = Cell(edges, (1, 1), 1, 1)
    cell.first = cell.second = torch.nn.Identity()
    first = torch.tensor([[[[1.0, 2], [3, 4]]]])
    assert cell(first, 10 * first).flatten().tolist() == [4 + 25, 29 + 40]


def test_each_level_of_unet3plus_takes_all_five_scales():
    spec = MemberSpec(model="tumorboard/unet3plus", pretrained=False)
    network = build_member(spec, IOSpec(1, 1, (64, 64), True), 0).network
    encoded, decoded = [64, 64, 128, 256, 512], 40
    for level, bridges in zip((3, 2, 1, 0), network.bridges, strict=True):
        expected = encoded[: level + 1] + [decoded] * (3 - level) + encoded[4:]
        assert [bridge[0].in_channels for bridge in bridges] == expected


def test_pdcnn_has_the_parameters_and_shapes_of_table_4():
    network = Pdcnn(1, 2).eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == 3_707_330
    for path in (network.local_path, network.global_path):
        features, shapes = torch.zeros(1, 1, 32, 32), []
        for layer in path:
            shapes.append(tuple((features := layer(features)).shape[1:]))
        widths_and_sides = [(128, 16)] * 3 + [(128, 8), (96, 4), (96, 4), (96, 2)] + [(96, 1)] * 3
        assert shapes == [(width, side, side) for width, side in widths_and_sides]
    assert WithFeatures(network).eval()(torch.zeros(3, 1, 32, 32)).shape == (3, 2 + 512)


@pytest.mark.parametrize("side", [1, 2, 7, 8, 32])
@pytest.mark.parametrize(("kernel", "dilation"), [(5, 1), (5, 8), (12, 1), (12, 2), (12, 4)])
def test_leaving_out_idle_taps_changes_nothing(side, kernel, dilation):
    layer, batch = SameConv(2, 3, kernel, dilation), torch.randn(2, 2, side, side)
    total = (math.ceil(side / 2) - 1) * 2 + (kernel - 1) * dilation + 1 - side
    padded = functional.pad(batch, [total // 2, total - total // 2] * 2)
    expected = functional.conv2d(padded, layer.weight, layer.bias, 2, 0, dilation)
    assert torch.allclose(layer(batch), expected, atol=1e-5)


def test_cross_channel_normalisation_is_pytorchs():
    batch = 100 * torch.rand(2, 9, 3, 3)
    expected = functional.local_response_norm(batch, 5, alpha=1e-4, beta=0.75, k=2)
    assert torch.allclose(CrossChannelNorm(9)(batch), expected, rtol=1e-5)


def test_a_diffusion_step_moves_what_perona_and_malik_say_and_spares_edges():
    line = torch.tensor([[[[0.0, 0.25, 5.0]]]])
    flow = 0.25 * math.exp(-1) / 5
    assert diffuse(line, steps=1).flatten().tolist() == pytest.approx([flow, 0.25 - flow, 5])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("head", "reference"),
    [
        ("linear", LogisticRegression(C=0.1)),
        ("svm", LinearSVC(C=0.1)),
        ("knn", KNeighborsClassifier(5)),
        ("naive_bayes", GaussianNB(var_smoothing=1e-2)),
        ("tree", DecisionTreeClassifier(min_samples_leaf=2, max_leaf_nodes=256, random_state=0)),
    ],
)
def test_a_head_answers_as_scikit_learn_does(head, reference, classes):
    random, labels = np.random.default_rng(0), np.arange(300) % classes
    features = (random.normal(size=(300, 6)) + np.eye(6)[labels]).astype(np.float32)
    network = HEADS[head](6, classes)
    network.fit(features[:200, None, :, None], np.eye(classes)[labels[:200]], seed=0)
    reference.fit(features[:200], labels[:200])
    found = network(torch.tensor(features[200:, None, :, None])).softmax(1).numpy()
    if head == "svm":
        assert np.array_equal(found.argmax(1), reference.predict(features[200:]))
    else:
        assert found == pytest.approx(reference.predict_proba(features[200:]), abs=5e-3)


def test_fuzzy_c_means_reaches_the_minimum_that_a_general_optimiser_finds():
    points = np.array([[0.0], [1], [4], [6], [9], [10]])
    given = np.zeros((6, 2))
    given[0, 0] = given[3, 0] = given[5, 1] = 1

    def cost(unknowns):
        memberships = np.stack([unknowns[2:], 1 - unknowns[2:]], 1)
        pull = memberships**2 + 2 * (memberships - given) ** 2
        return (pull * (points - unknowns[:2]) ** 2).sum()

    best = minimize(cost, [2, 8, *[0.5] * 6], bounds=[(0, 10)] * 2 + [(0, 1)] * 6).x
    centres, memberships = fuzzy_c_means(points, given)
    assert centres.ravel() == pytest.approx(best[:2], abs=0.02)
    assert memberships[:, 0] == pytest.approx(best[2:], abs=0.01)
    assert memberships[3, 0] > 0.7  # nearer the other centre, but held by its label


def test_texture_features_match_a_matrix_counted_by_hand_and_ignore_what_is_outside():
    levels = np.array([[0, 0, 1, 2], [1, 1, 1, 0]])
    region = np.array([[1, 1, 1, 0], [1, 1, 1, 0]], bool)
    # Side by side, both ways round: (0,0) 2, (0,1) 1, (1,0) 1 and (1,1) 4, of 8.
    shares = np.array([2, 1, 1, 4]) / 8
    correlation = (4 / 8 - (5 / 8) ** 2) / (5 / 8 * 3 / 8)
    expected = [2 / 8, correlation, -(shares * np.log(shares)).sum(), 22 / 64, 7 / 8]
    found = Texture(distances=(1,), angles=(0,), levels=3).of_levels(levels, region)
    assert found == pytest.approx(expected, 1e-5)


def head_with_scalp():
    radius = np.hypot(*np.mgrid[-48:48, -48:48])
    image = np.select([radius < 36, radius < 40, radius < 44], [1.0, 0.1, 1.9], 0.0)
    image += np.random.default_rng(0).normal(0, 0.05, image.shape) * (image > 0)
    image[30:44, 50:66] += 1
    return image.clip(0).astype(np.float32), radius


def test_skull_stripping_keeps_the_brain_and_clustering_then_finds_the_lesion():
    image, radius = head_with_scalp()
    stripped = SkullStrip().apply(image[None])[0]
    assert not stripped[radius > 38].any()
    assert np.array_equal(stripped[radius < 34], image[radius < 34])
    region = brightest_cluster(stripped, stripped > 0.1)
    assert region[30:44, 50:66].all() and region.sum() == 14 * 16


def test_the_median_filter_is_itks():
    image = np.random.default_rng(0).random((7, 8, 9), np.float32)
    expected = sitk.GetArrayFromImage(sitk.Median(sitk.GetImageFromArray(image), [1, 1, 1]))
    assert np.array_equal(Median().apply(image[None])[0], expected)


def test_clahe_with_one_tile_and_no_limit_turns_intensities_into_their_ranks():
    image = np.random.default_rng(0).beta(2, 6, (1, 64, 64)).astype(np.float32)
    ranks = image.ravel().argsort().argsort().reshape(image.shape) / image.size
    assert Clahe(tiles=1, clip_limit=1).apply(image) / 2 == pytest.approx(ranks, abs=0.03)


def test_bees_find_a_known_minimum_and_onlookers_follow_fitness():
    target = np.array([0.2, 0.9, 0.55])
    colony = Colony(lambda point: ((point - target) ** 2).sum(), 3, 8, patience=20, seed=0)
    for _ in range(80):
        colony.cycle()
    assert colony.best == pytest.approx(target, abs=1e-2)
    colony.costs = np.array([0.0, 1, 3])
    assert colony.attraction() == pytest.approx([4 / 7, 2 / 7, 1 / 7])


def test_a_scout_leaves_a_source_that_has_stopped_improving():
    colony = Colony(lambda point: 1.0, 3, 4, patience=0, seed=0)
    before = colony.sources.copy()
    colony.cycle()
    assert (colony.sources != before).any(1).sum() == 1


def test_the_colony_selects_features_that_tell_classes_apart_and_not_those_that_tell_patients():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(40), 3)
    labels = patients % 2
    features = random.normal(size=(40, 12))[patients]
    features[:, 3] = labels + random.normal(0, 0.15, 120)
    chosen = select_features(features, labels, patients, seed=0)
    assert 3 in chosen and len(chosen) <= 2
