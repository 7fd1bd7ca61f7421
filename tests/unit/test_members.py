import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support.sandbox import TINY
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.mask_scheme import BINARY
from tumorboard.errors import TumorboardError
from tumorboard.export.onnx_export import export_member
from tumorboard.inference.runtimes import OnnxRuntime, TorchRuntime
from tumorboard.members.adapters import SliceWise
from tumorboard.members.build import build_member
from tumorboard.members.heads import MODELS as HEADS
from tumorboard.members.monai_models import MODELS
from tumorboard.members.published import MODELS as PUBLISHED
from tumorboard.members.registry import find_family
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.tasks import Classification, Segmentation
from tumorboard.training.config import TrainConfig
from tumorboard.training.loop import train_network

PICTURE, VOLUME = (40, 36), (24, 20, 16)
SMALL = {
    "SwinUNETR": {"feature_size": 12, "depths": [1, 1, 1, 1], "window_size": 4},
    "DenseNet121": {"block_config": [2, 2], "init_features": 16},
}
CONTRACT = [
    *(({"model": f"monai/{name}", "options": SMALL.get(name, {})}, VOLUME) for name in MODELS),
    *(({"model": f"tumorboard/{name}"}, PICTURE) for name in PUBLISHED),
    *(({"model": f"head/{name}"}, (40, 1)) for name in HEADS),
    ({"model": "lean/unet"}, VOLUME),
    ({"model": "triplanar/mobilenetv2_050"}, VOLUME),
    ({"model": "lean/unet", "fuzzy": True, "options": {"widths": [8, 16]}}, PICTURE),
    ({"model": "monai/UNet", "fuzzy": True}, VOLUME),
    ({"model": "smp/UnetPlusPlus", "encoder": "tu-resnet10t", "fuzzy": True}, PICTURE),
    ({"model": "monai/UNet"}, PICTURE),
    ({"model": "timm/mobilenetv2_050", "precision": "bfloat16"}, PICTURE),
    ({"model": "timm/resnet10t", "size": 32}, VOLUME),
    ({"model": "timm/vit_tiny_patch16_224", "options": {"depth": 1}}, PICTURE),
    ({"model": "smp/Unet", "encoder": "tu-mobilenetv2_050"}, VOLUME),
    ({"model": "locator/mobilenetv2_050", "task": "segment"}, PICTURE),
    ({"model": "locator/resnet10t", "task": "classify"}, PICTURE),
    (
        {"model": "locator/vit_tiny_patch16_224", "task": "segment", "options": {"depth": 1}},
        PICTURE,
    ),
    ({"model": "smp/FPN", "encoder": "resnet18", "size": 64}, PICTURE),
]


def config_for(spec, window, folder):
    """Eight cases: a bright block in one corner or the other."""
    family, name = find_family(spec)
    dense = family.is_dense(name) or spec.task == "segment"
    task = Segmentation(scheme=BINARY) if dense else Classification(classes=("a", "b"))
    cases = []
    for number in range(8):
        block = np.zeros((1, *window), np.float32)
        block[(0, *[slice(12) if number % 2 else slice(-13, None)] * len(window))] = 1
        noise = np.random.default_rng(number).uniform(0, 0.3, block.shape)
        target = block if dense else np.eye(2)[number % 2]
        cases.append(
            {
                "image": (block * (1 + 0.5 * (number % 2)) + noise).astype(np.float16),
                "target": (255 * target).astype(np.uint8),
                "amounts": target.reshape(len(target), -1).sum(1),
            }
        )
    return TrainConfig(
        name="member",
        task=task,
        window=window,
        spacing=None,
        cache=Cache.write(folder / "cache", cases),
        augmentation=None,
        batch_size=2 if dense else 4,
        learning_rate=0.01 if dense else 0.002,
        steps=45 if dense else 60,
        most_steps=1,
        precision=spec.precision or "float32",
        seed=0,
    )


@pytest.mark.parametrize(("member", "window"), CONTRACT, ids=lambda value: str(value)[:36])
def test_a_member_learns_saves_loads_and_exports(member, window, tmp_path):
    spec = MemberSpec(**member, pretrained=False)
    config = config_for(spec, window, tmp_path)
    io = IOSpec(1, len(config.task.outputs), window, config.task.dense)
    images, truth = config.cache.stack("image").astype(np.float32), config.cache.stack("target") > 0
    network = build_member(spec, io, seed=0).network

    train_network(network, config, torch.device("cpu"))
    export_member("member", network, config.examples(), tmp_path)

    logits = OnnxRuntime(tmp_path / "model.onnx", 1)(images)
    counts = [
        config.task.count(config.task.activate(a), b) for a, b in zip(logits, truth, strict=True)
    ]
    assert config.task.scores(np.stack(counts), np.arange(8))[config.task.headline] > 0.7
    reloaded = build_member(spec, io, seed=1).network
    reloaded.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    assert np.allclose(TorchRuntime(reloaded)(images), logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("axis", range(3))
def test_a_2d_member_sees_each_slice_between_its_neighbours(axis):
    volume = torch.rand(2, 1, 4, 5, 6)
    depth = volume.shape[axis + 2]
    seen = SliceWise(torch.nn.Identity(), axis, depth, context=1, dense=True)(volume)
    for channel, offset in enumerate((-1, 0, 1)):
        neighbours = (torch.arange(depth) + offset).clamp(0, depth - 1)
        assert torch.equal(seen[:, channel], volume[:, 0].index_select(axis + 1, neighbours))


@pytest.mark.parametrize(
    "member",
    [
        {"model": "timm/resnet18"},
        {"model": "smp/Unet", "encoder": "tu-resnet18"},
        {"model": "smp/Unet", "encoder": "resnet18"},
    ],
    ids=str,
)
def test_weights_that_cannot_be_had_are_an_error_and_no_other_host_is_tried(
    member, monkeypatch, tmp_path
):
    other_hosts = []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *a, **k: other_hosts.append(a))
    with pytest.raises(TumorboardError, match="Could not get the pretrained weights"):
        build_member(MemberSpec(**member), IOSpec(1, 2, (64, 64), "encoder" in member), 0)
    assert other_hosts == []


def test_pretrained_weights_are_the_default():
    try:
        file = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError:
        pytest.skip("the model hub cannot be reached")
    built = build_member(MemberSpec(model="timm/resnet18"), IOSpec(1, 2, (64, 64), False), 0)
    key = "layer2.0.conv1.weight"
    assert torch.equal(built.network.state_dict()[key], load_file(file)[key])
    assert (built.weights, built.licence) == ("timm/resnet18.a1_in1k", "apache-2.0")


def test_a_factory_that_does_not_fit_the_task_is_refused():
    spec = MemberSpec(model=TINY.replace(":tiny", ":wrong_shape"))
    with pytest.raises(TumorboardError, match=r"where the task needs \(1, 2\)"):
        build_member(spec, IOSpec(1, 2, (16, 16), False), 0)


def test_an_export_that_disagrees_with_pytorch_is_refused(tmp_path):
    spec = MemberSpec(model=TINY.replace(":tiny", ":branching"))
    network = build_member(spec, IOSpec(1, 2, (16, 16), False), 0).network
    with pytest.raises(TumorboardError, match="other answers in ONNX"):
        export_member("odd", network, np.ones((2, 1, 16, 16), np.float32), tmp_path)
