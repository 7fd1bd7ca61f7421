"""The cascade and the variants save work only where validation scores hold."""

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
from tumorboard.ensemble.evidence import Evidence, sample_case
from tumorboard.ensemble.methods import Weighing
from tumorboard.inference import variants
from tumorboard.inference.cascade import focus_on
from tumorboard.inference.members import Member
from tumorboard.inference.runtimes import OnnxRuntime, backed_by
from tumorboard.planning import compiling
from tumorboard.planning.cascading import CascadeSearch
from tumorboard.planning.validation import Hearings, choose_decoding
from tumorboard.tasks import Classification, Segmentation
from tumorboard.training.export import export_member
from unit.test_loop import lesson_in

CLASSES, MASKS = Classification(classes=("a", "b")), Segmentation(scheme=BINARY)
EVEN = np.array([0.5, 0.5])


def hearings_of(folder, cases):
    """Each case is (the members' probabilities, the truth), and two cases make a patient."""
    wholes = ({"heard": np.stack(heard), "truth": truth} for heard, truth in cases)
    places = np.arange(len(cases))
    return Hearings(Cache.write(folder / "heard", wholes), places.tolist(), places // 2)


def cascade_for(task, cases, folder, window=(8, 8)):
    hearings, random = hearings_of(folder, cases), np.random.default_rng(0)
    samples = [sample_case(heard, truth, 50, random.random(3)) for heard, truth in cases]
    evidence = Evidence.gather(samples, hearings.patients, "brier")
    knowledge, weights = Weighing([], [], evidence).knowledge, [EVEN] * len(cases)
    names, costs = ["heavy", "light"], np.array([10, 1])
    return CascadeSearch(task, window, names, costs, weights, evidence, knowledge, hearings).best()


def class_cases(light):
    return [
        ([np.array([0.999, 0.001]), np.array([p, 1 - p])], np.array([True, False])) for p in light
    ]


def test_the_light_member_answers_alone_only_where_it_is_sure(tmp_path):
    cascade = cascade_for(CLASSES, class_cases([0.99] * 60 + [0.3] * 40), tmp_path)
    assert (cascade.first_wave, cascade.share_answered) == (("light",), 0.6)
    assert CLASSES.doubt(np.array([0.3, 0.7])) > cascade.most_need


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
    hearings = hearings_of(tmp_path, [([np.where(truth, inside, 0.15)] * 2, truth)] * 8)
    task, score = choose_decoding(MASKS, hearings, [EVEN] * 8)
    assert (task.threshold, task.least_share, score) == (threshold, 0, 1)


@pytest.fixture
def exported(tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Conv2d(16, 2, 12)]
    lesson = lesson_in(tmp_path)
    export_member("member", nn.Sequential(*layers, nn.Flatten()), lesson.examples(), tmp_path)
    compiling._quantise(tmp_path, lesson.feed().batch(0, 16)["image"].numpy())
    return SimpleNamespace(lesson=lesson, exact=OnnxRuntime(tmp_path / "model.onnx", 1))


def test_every_variant_here_gives_nearly_the_references_answers(exported, tmp_path):
    images = exported.lesson.examples()
    runtimes = [
        variants.open_variant(name, tmp_path.joinpath, (1, 16, 16), 1)
        for name in variants.available()
    ]
    runtimes.append(OnnxRuntime(variants.in_half_precision(tmp_path / "model.onnx"), 1))
    for runtime in runtimes:
        assert runtime(images) == pytest.approx(exported.exact(images), abs=0.05)


@pytest.mark.parametrize(("error", "kept"), [(0.001, "onnx-int8"), (3, "onnx-float32")])
def test_a_faster_variant_is_kept_only_if_it_answers_alike(
    exported, tmp_path, monkeypatch, error, kept
):
    ranked = {
        "onnx-int8": lambda batch: exported.exact(batch) + np.array([error, 0]),
        "onnx-float32": exported.exact,
    }
    monkeypatch.setattr(compiling, "fastest_first", lambda *_: ranked)
    monkeypatch.setattr(compiling, "_WORTH_SPEEDING_UP", 0)
    witness = Member(CLASSES, (16, 16), exported.exact)
    assert compiling.choose_variants(tmp_path, exported.lesson, witness, 1, None)[0] == kept
    assert (tmp_path / "model.int8.onnx").exists() == ("int8" in kept)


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
    compiling._quantise(tmp_path, images)
    for name in ("onnx-int8", "openvino-int8"):
        runtime = variants.open_variant(name, tmp_path.joinpath, (1, 16, 16), 1)
        assert np.isfinite(runtime(images / 10)).all()


def test_a_scan_that_overflows_in_reduced_precision_gets_the_exact_answer():
    runtime = backed_by(lambda batch: np.where(batch > 5, np.nan, batch), lambda: np.negative)
    assert runtime(np.array([[1.0, 2], [3, 9]])).tolist() == [[1, 2], [-3, -9]]


def test_another_kind_of_machine_runs_only_what_it_can_and_keeps_to_its_choice(
    exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(variants, "_features", lambda: ("avx2",))
    manifest = SimpleNamespace(timed_on="x86_64 avx512_bf16", checksums={})
    bundle = SimpleNamespace(manifest=manifest, file=lambda name: tmp_path / name.split("/")[-1])
    member = MemberRecord.model_construct(name="m", variants=("openvino-bfloat16", "onnx-int8"))
    chosen, runtime = variants.runtime_for(bundle, member, (1, 16, 16), 1)
    images = exported.lesson.examples()
    assert runtime(images) == pytest.approx(exported.exact(images), abs=1e-4)
    monkeypatch.setattr(variants, "fastest_first", None)
    assert variants.runtime_for(bundle, member, (1, 16, 16), 1)[0] == chosen


def test_openvino_loads_without_its_telemetry():
    script = (
        "import sys; from tumorboard.inference.runtimes import _openvino; _openvino().Core();"
        "assert 'openvino_telemetry' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
