"""Any timm model, as a classifier: `timm/efficientnet_b0`."""

from functools import partial
from typing import Any

import timm
from torch import nn

from tumorboard.members.adapters import Centred, Resized
from tumorboard.members.hub import check_timm_name, downloading, timm_weights
from tumorboard.members.registry import Built, Family
from tumorboard.members.spec import IOSpec, MemberSpec


class Timm(Family):
    def is_flat(self, name: str) -> bool:
        return True

    def check(self, name: str, spec: MemberSpec) -> None:
        check_timm_name(name, "timm/")

    def is_dense(self, name: str) -> bool:
        return False

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        create = partial(
            timm.create_model,
            name,
            in_chans=io.channels,
            num_classes=io.outputs,
            **spec.options,
        )
        # Built bare first, so that a wrong option is not reported as a failed download.
        network: Any = create(pretrained=False)
        weights, licence = timm_weights(name) if spec.pretrained is not False else (None, None)
        if weights:
            with downloading(weights):
                network = create(pretrained=True)
        # timm scales a new head by its fan-out, which with few classes gives huge first logits.
        for parameter in getattr(network.get_classifier(), "parameters", list)():
            parameter.data *= 0.01
        settings = network.pretrained_cfg
        if weights and not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()):
            network = Centred(network)
        if settings.get("fixed_input_size") and "img_size" not in spec.options:
            network = Resized(network, tuple(settings["input_size"][1:]), dense=False)
        return Built(network, weights=weights, licence=licence)


family = Timm()
