"""The cascade and the backends save work only where validation scores hold."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tumorboard.bundles.manifest import MemberRecord
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.ensemble.cascade import focus_on
from tumorboard.ensemble.cascade_search import CascadeSearch
from tumorboard.ensemble.decoding import choose_decoding
from tumorboard.ensemble.methods import WeightSearch
from tumorboard.ensemble.predictions import OutOfFold, as_bytes, pack, unpack
from tumorboard.ensemble.samples import Samples
from tumorboard.export import backends as choosing
from tumorboard.export.onnx_export import export_member
from tumorboard.export.quantise import quantise
from tumorboard.inference import backends
from tumorboard.inference.runtimes import OnnxRuntime, backed_by
from tumorboard.tasks import Classification, Segmentation
from tumorboard.workers import on_threads
from unit.test_loop import config_in

CLASSES, MASKS = Classification(classes=("a", "b")), Segmentation(scheme=BINARY)
EVEN = np.array([0.5, 0.5])


def predictions_of(folder, cases):
    """Each case is (the members' probabilities, the truth), and two cases make a patient."""
    members = [
        Cache.write(
            folder / f"member-{place}",
            (
                {"probabilities": pack(own[place]), "target": pack(as_bytes(one))}
                for own, one in cases
            ),
        )
        for place in range(2)
    ]
    descriptors = np.random.default_rng(0).random((len(cases), 3))
    return OutOfFold(members, np.arange(len(cases)) // 2, descriptors, on_threads(1))


def cascade_for(task, cases, folder, window=None):
    predictions = predictions_of(folder, cases)
    knowledge = WeightSearch([], [], Samples.draw(predictions, "brier")).knowledge
    names, costs, weights = ["heavy", "light"], np.array([10, 1]), [EVEN] * len(cases)
    return CascadeSearch(task, window, names, costs, weights, knowledge, predictions).best()


def class_cases(light):
    return [
        ([np.array([0.999, 0.001]), np.array([p, 1 - p])], np.array([True, False])) for p in light
    ]


def test_the_light_member_answers_alone_only_where_it_is_sure(tmp_path):
    cascade = cascade_for(CLASSES, class_cases([0.99] * 60 + [0.3] * 40), tmp_path)
    assert (cascade.first_wave, cascade.share_answered) == (("light",), 0.6)
    assert CLASSES.uncertainty(np.array([0.3, 0.7])) > cascade.most_need


def test_a_light_member_that_is_confidently_wrong_never_answers_alone(tmp_path):
    assert cascade_for(CLASSES, class_cases([0.99] * 90 + [0.005] * 10), tmp_path) is None


@pytest.mark.parametrize("misses_one", [False, True])
def test_heavy_members_keep_to_the_lesion_unless_the_light_one_misses_lesions(tmp_path, misses_one):
    truth = np.zeros((1, 32, 32, 32), bool)
    truth[0, 2:6, 2:6, 2:6] = True
    light = 0.9 * truth + 0.04
    truth[0, 25:29, 25:29, 25:29] = misses_one
    cascade = cascade_for(MASKS, [([1.0 * truth, light], truth)] * 12, tmp_path, (8, 8, 8))
    assert cascade is None if misses_one else cascade.most_need is None


@given(seed=st.integers(0, 10**6))
def test_a_focus_holds_every_suspect_voxel_and_a_whole_window(seed):
    random = np.random.default_rng(seed)
    chances = np.zeros((2, *random.integers(8, 30, 3)))
    chances.flat[random.integers(chances.size, size=random.integers(1, 4))] = 0.2
    part = chances[focus_on(chances, (8, 8, 8))]
    assert part.sum() == pytest.approx(chances.sum()) and min(part.shape[1:]) >= 8


@pytest.mark.parametrize(("inside", "threshold"), [(0.9, 0.5), (0.3, 0.2)])
def test_the_threshold_moves_only_if_validation_gains(tmp_path, inside, threshold):
    truth = np.arange(64).reshape(1, 8, 8) < 20
    predictions = predictions_of(tmp_path, [([np.where(truth, inside, 0.15)] * 2, truth)] * 8)
    task, score = choose_decoding(MASKS.decodings(None), predictions, [EVEN] * 8)
    assert (task.threshold, task.least_share, score) == (threshold, 0, 1)


def test_what_is_found_in_ignored_voxels_counts_against_no_member(tmp_path):
    truth = np.stack([np.arange(64).reshape(8, 8) < 20, np.arange(64).reshape(8, 8) >= 40])
    predictions = predictions_of(tmp_path, [([truth.any(0, keepdims=True) * 1.0] * 2, truth)] * 8)
    samples = Samples.draw(predictions, "brier")
    assert samples.mean_losses(EVEN[None]) == 0 and samples.amounts.tolist() == [[20]] * 8
    assert choose_decoding([MASKS], predictions, [EVEN] * 8)[1] == 1


@given(seed=st.integers(0, 10**6))
def test_packing_keeps_a_class_exactly_and_a_map_to_half_a_step(seed):
    values = np.random.default_rng(seed).random((3, 5, 4), np.float32)
    assert np.array_equal(unpack(pack(values[:, 0, 0])), values[:, 0, 0])
    assert np.abs(unpack(pack(values.T)) - values.T).max() <= 0.501 / 255


@pytest.fixture
def exported(tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Conv2d(16, 2, 12)]
    config = config_in(tmp_path)
    export_member("member", nn.Sequential(*layers, nn.Flatten()), config.examples(), tmp_path)
    quantise(tmp_path, config.loader().batch(0, 16)["image"].numpy())
    return SimpleNamespace(config=config, exact=OnnxRuntime(tmp_path / "model.onnx", 1))


def test_every_backend_here_gives_nearly_the_references_answers(exported, tmp_path):
    images = exported.config.examples()
    runtimes = [
        backends.open_backend(name, tmp_path.joinpath, (1, 16, 16), 1)
        for name in backends.available()
    ]
    runtimes.append(OnnxRuntime(backends.in_half_precision(tmp_path / "model.onnx"), 1))
    for runtime in runtimes:
        assert runtime(images) == pytest.approx(exported.exact(images), abs=0.05)


@pytest.mark.parametrize(("error", "kept"), [(0.001, "onnx-int8"), (3, "onnx-float32")])
def test_a_faster_backend_is_kept_only_if_it_answers_alike(
    exported, tmp_path, monkeypatch, error, kept
):
    ranked = {
        "onnx-int8": lambda batch: exported.exact(batch) + np.array([error, 0]),
        "onnx-float32": exported.exact,
    }
    monkeypatch.setattr(choosing, "fastest_first", lambda *_: ranked)
    monkeypatch.setattr(choosing, "_WORTH_SPEEDING_UP", 0)
    chosen = choosing.choose_backends(tmp_path, [(exported.config, exported.exact)], 1, np.inf)
    assert chosen[0] == kept
    assert (tmp_path / "model.int8.onnx").exists() == ("int8" in kept)


def test_a_large_window_is_not_quantised_and_few_are_checked(exported, tmp_path, monkeypatch):
    (tmp_path / "model.int8.onnx").unlink()
    monkeypatch.setattr(choosing, "_WORTH_SPEEDING_UP", 0)
    monkeypatch.setattr(choosing, "_LARGE_WINDOW_VOXELS", 100)
    monkeypatch.setattr(choosing, "quantise", lambda *_: seen.append("quantised"))
    seen = []

    def out_of_fold(batch):
        seen.append(len(batch))
        return exported.exact(batch)

    chosen = choosing.choose_backends(tmp_path, [(exported.config, out_of_fold)], 1, np.inf)
    assert seen == [1, 1, 1] and "int8" not in chosen[0]


class PooledWhereBright(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Conv2d(1, 1, 1) for _ in range(3)))

    def forward(self, images):
        weights = (50 * (images - 0.5)).sigmoid() + 1e-4
        return (self.layers(images) * weights).sum((2, 3)) / weights.sum((2, 3))


def test_int8_keeps_a_divisor_from_zero_on_a_scan_with_nothing_to_find(tmp_path):
    images = np.random.default_rng(0).random((4, 1, 16, 16), np.float32)
    export_member("m", PooledWhereBright(), images, tmp_path)
    quantise(tmp_path, images)
    for name in ("onnx-int8", "openvino-int8"):
        runtime = backends.open_backend(name, tmp_path.joinpath, (1, 16, 16), 1)
        assert np.isfinite(runtime(images / 10)).all()


def test_a_scan_that_overflows_in_reduced_precision_gets_the_exact_answer():
    runtime = backed_by(lambda batch: np.where(batch > 5, np.nan, batch), lambda: np.negative)
    assert runtime(np.array([[1.0, 2], [3, 9]])).tolist() == [[1, 2], [-3, -9]]


def test_another_kind_of_machine_runs_only_what_it_can_and_keeps_to_its_choice(
    exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(backends, "_features", lambda: ("avx2",))
    manifest = SimpleNamespace(timed_on="x86_64 avx512_bf16", checksums={})
    bundle = SimpleNamespace(manifest=manifest, file=lambda name: tmp_path / name.split("/")[-1])
    member = MemberRecord.model_construct(name="m", backends=("openvino-bfloat16", "onnx-int8"))
    chosen, runtime = backends.runtime_for(bundle, member, (1, 16, 16), 1)
    images = exported.config.examples()
    assert runtime(images) == pytest.approx(exported.exact(images), abs=1e-4)
    monkeypatch.setattr(backends, "fastest_first", None)
    assert backends.runtime_for(bundle, member, (1, 16, 16), 1)[0] == chosen


def test_openvino_loads_without_its_telemetry():
    script = (
        "import sys; from tumorboard.inference.runtimes import _openvino; _openvino().Core();"
        "assert 'openvino_telemetry' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
