"""MONAI's networks, in 2D or 3D: `monai/SegResNet`. `options` override the sizes given here."""

from collections.abc import Callable
from typing import Any

from monai.networks import nets
from monai.networks.layers import SkipConnection

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.registry import Built, Family, refuse_pretrained
from tumorboard.members.spec import IOSpec, MemberSpec

Factory = Callable[[IOSpec, dict[str, Any]], Built]
MODELS: dict[str, tuple[Factory, bool]] = {}


def _register(name: str, dense: bool = True) -> Callable[[Factory], Factory]:
    def add(factory: Factory) -> Factory:
        MODELS[name] = (factory, dense)
        return factory

    return add


def _ends(io: IOSpec) -> dict[str, Any]:
    return {
        "spatial_dims": len(io.shape),
        "in_channels": io.channels,
        "out_channels": io.outputs,
    }


@_register("UNet")
def _unet(io: IOSpec, options: dict[str, Any]) -> Built:
    widths = options.get("channels", (16, 32, 64, 96))
    halvings = len(widths) - 1
    sizes: dict[str, Any] = {
        "channels": widths,
        "strides": (2,) * halvings,
        "num_res_units": 2,
        "norm": "batch",
    }
    network = nets.UNet(**_ends(io), **sizes | options)
    # Each level is a sequence of its way down, the levels below it, and its way up.
    levels = [list(level.children()) for level in network.modules()]
    downs = [
        parts[0] for parts in levels if len(parts) == 3 and isinstance(parts[1], SkipConnection)
    ]
    return Built(network, 2**halvings, stages=tuple(downs), any_size=True)


@_register("SegResNet")
def _segresnet(io: IOSpec, options: dict[str, Any]) -> Built:
    sizes: dict[str, Any] = {
        "init_filters": 16,
        "blocks_down": (1, 2, 2, 2),
        "norm": "batch",
    } | options
    network = nets.SegResNet(**_ends(io), **sizes)
    stages = tuple(network.down_layers)
    return Built(network, 2 ** (len(stages) - 1), stages=stages, any_size=True)


@_register("DynUNet")
def _dynunet(io: IOSpec, options: dict[str, Any]) -> Built:
    widths = options.get("filters", (16, 32, 64, 96))
    halvings = len(widths) - 1
    sizes: dict[str, Any] = {
        "filters": widths,
        "kernel_size": [3] * len(widths),
        "strides": [1] + [2] * halvings,
        "upsample_kernel_size": [2] * halvings,
        "norm_name": "batch",
    }
    network = nets.DynUNet(**_ends(io), **sizes | options)
    stages = (network.input_block, *network.downsamples)
    return Built(network, 2**halvings, stages=stages, any_size=True)


@_register("SwinUNETR")
def _swinunetr(io: IOSpec, options: dict[str, Any]) -> Built:
    # Batch norm: instance norm fails on the single voxel that a small window shrinks to.
    sizes: dict[str, Any] = {"feature_size": 24, "norm_name": "batch"}
    network = nets.SwinUNETR(**_ends(io), **sizes | options)
    stages = (network.encoder1, network.encoder2, network.encoder3, network.encoder4)
    return Built(network, 32, stages=stages)


@_register("ResNet", dense=False)
def _resnet(io: IOSpec, options: dict[str, Any]) -> Built:
    sizes: dict[str, Any] = {
        "block": "basic",
        "layers": [1, 1, 1, 1],
        "block_inplanes": [16, 32, 64, 128],
        "conv1_t_size": 3,
        "conv1_t_stride": 2,
    }
    return Built(
        nets.ResNet(
            spatial_dims=len(io.shape),
            n_input_channels=io.channels,
            num_classes=io.outputs,
            **sizes | options,
        )
    )


@_register("DenseNet121", dense=False)
def _densenet(io: IOSpec, options: dict[str, Any]) -> Built:
    return Built(nets.DenseNet121(**_ends(io), **options), 32)


class Monai(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        if name not in MODELS:
            nearest = did_you_mean(spec.model, [f"monai/{known}" for known in MODELS])
            raise TumorboardError(f"There is no MONAI member '{name}'. {nearest}")
        refuse_pretrained(spec)

    def is_dense(self, name: str) -> bool:
        return MODELS[name][1]

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        return MODELS[name][0](io, spec.options)


family = Monai()
