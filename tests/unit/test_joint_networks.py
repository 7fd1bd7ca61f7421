"""A classifier and the segmenter that shares its weights, as one network."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from support.sandbox import RELEASED
from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.export import backends as choosing
from tumorboard.export.joint import join_networks
from tumorboard.export.onnx_export import export_member
from tumorboard.inference.backends import available, open_backend
from tumorboard.inference.grad_cam import GradCam
from tumorboard.inference.members import Members, served_networks
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.runtimes import OnnxRuntime, TorchRuntime
from tumorboard.members.build import assemble, build_member
from tumorboard.members.spec import MemberSpec
from tumorboard.training.config import io_for
from tumorboard.training.validation import load_weights
from unit.test_loop import config_in


def convolutions(folder):
    return sum(node.op_type == "Conv" for node in onnx.load(folder / "model.onnx").graph.node)


def heat_maps(folder, images):
    grad_cam = GradCam(folder / "model.onnx", images.shape[1:])
    return np.stack([grad_cam(images[0], target, 3) for target in range(3)])


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    folder, manifest = tmp_path_factory.mktemp("joint"), Bundle(RELEASED).manifest
    classify, segment = manifest.panels
    common = {"model": "locator/test_resnet", "pretrained": False}
    specs = [
        MemberSpec(name="both", **common),
        MemberSpec(name="mask", shares="both", mirror=True, **common),
    ]
    ios = [
        io_for(classify.task, classify.preprocessing, segment.task),
        io_for(segment.task, classify.preprocessing),
    ]
    shape = (1, *classify.preprocessing.window)
    images = np.random.default_rng(0).random((3, *shape), np.float32)
    source, wanted, panels = build_member(specs[0], ios[0], 0).network, {}, []
    for spec, io, panel in zip(specs, ios, manifest.panels, strict=True):
        network = load_weights(spec, build_member(spec, io, 1).network, source.state_dict())
        network = assemble(spec, [network], io)
        export_member(spec.name, network, images[:2], folder / "members" / spec.name)
        wanted[spec.name] = TorchRuntime(network)(images)
        update = {"name": spec.name, "shares": spec.shares, "backends": ("onnx-float32",)}
        changes = {
            "members": (panel.members[0].model_copy(update=update),),
            "routing": type(panel.routing)(weights=(1,)),
            "preprocessing": classify.preprocessing,
            "cascade": None,
            "known_cases": 0,
        }
        panels.append(panel.model_copy(update=changes))
    places = [folder / "members" / spec.name for spec in specs]
    apart = list(map(convolutions, places))
    heat = heat_maps(places[0], images)
    join_networks(places[0], places[1:])
    manifest = manifest.model_copy(update={"panels": panels, "checksums": checksums(folder)})
    bundle = Bundle(folder, draft=manifest)
    return SimpleNamespace(
        bundle=bundle, folder=places[0], images=images, wanted=wanted, apart=apart, heat=heat
    )


def test_shared_layers_are_stored_once_and_run_once(joint):
    assert [path.name for path in joint.folder.parent.iterdir()] == ["both"]
    # The mirrored segmenter's two passes, and the one convolution that only the classifier has.
    assert convolutions(joint.folder) == joint.apart[1] + 1 < sum(joint.apart)
    weights = (joint.folder / "weights.safetensors").stat().st_size
    assert (joint.folder / "model.onnx").stat().st_size < 1.1 * weights
    onnx.checker.check_model(joint.folder / "model.onnx")


@pytest.mark.parametrize("backend", [one for one in available() if one.endswith("float32")])
def test_each_output_is_what_its_member_gives_in_pytorch(joint, backend):
    runtime = open_backend(backend, joint.folder.joinpath, joint.images.shape[1:], 1)
    wanted = np.concatenate([one.reshape(3, -1) for one in joint.wanted.values()], 1)
    assert runtime(joint.images) == pytest.approx(wanted, abs=1e-3)


def test_each_member_reads_its_own_output(joint):
    members = Members(joint.bundle, 1, exact=True)
    assert served_networks(joint.bundle.manifest) == ["both"]
    together = members.run({"both": list(joint.images)})["both"][2]
    for name, logits in joint.wanted.items():
        wanted = members[name].task.activate(logits[2])
        for output in (together[name], members[name](joint.images)[2]):
            assert output.probabilities == pytest.approx(wanted, abs=1e-4)
            assert not output.features.size


def test_a_prediction_runs_the_network_once_for_both_tasks(joint, monkeypatch):
    predictor, run, runs = Predictor(joint.bundle, exact=True), OnnxRuntime.__call__, []
    monkeypatch.setattr(OnnxRuntime, "__call__", lambda *given: runs.append(1) or run(*given))
    answer = predictor.predict(RELEASED.parents[1] / "scans/ring.png")
    assert answer.members == {"both": 1, "mask": 1} and runs == [1]
    assert answer.label and answer.mask is not None


def test_grad_cam_is_as_it_was_for_the_classifier_alone(joint):
    assert joint.heat.any() and heat_maps(joint.folder, joint.images) == pytest.approx(joint.heat)


@pytest.mark.parametrize(
    ("error", "kept"),
    [([0, 0, 0, 0], "onnx-int8"), ([3, 0, 0, 0], "onnx-float32"), ([0, 0, 3, 0], "onnx-float32")],
)
def test_a_backend_must_keep_the_scores_of_every_member(tmp_path, monkeypatch, error, kept):
    def alone(batch):
        return batch[:, 0, 0, :2]

    def exact(batch):
        return np.tile(alone(batch), 2)

    config = config_in(tmp_path)
    ranked = {"onnx-int8": lambda batch: exact(batch) + error, "onnx-float32": exact}
    monkeypatch.setattr(choosing, "OnnxRuntime", lambda *_: exact)
    monkeypatch.setattr(choosing, "fastest_first", lambda *_: ranked)
    monkeypatch.setattr(choosing, "_WORTH_SPEEDING_UP", 0)
    members = [(config, alone), (replace(config, seed=1), alone)]
    assert choosing.choose_backends(tmp_path, members, 1, np.inf)[0] == kept
