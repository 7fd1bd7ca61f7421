"""The order of work on prepared scans: a first wave of networks, the router, and a second wave.

The caller says how a wave and the router are run: in this process, or on other machines.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tumorboard.bundles.manifest import Manifest
from tumorboard.inference.fusion import FusionInput
from tumorboard.inference.members import Outputs, Wave, WaveOutputs, network_of
from tumorboard.inference.preprocess import Prepared
from tumorboard.inference.router import PredictOptions, RoutingDecision

RouterInput = tuple[Mapping[str, Any], Outputs, PredictOptions]
Decisions = dict[str, RoutingDecision]


def run_waves(
    manifest: Manifest,
    scans: Sequence[tuple[Prepared, PredictOptions]],
    run_wave: Callable[[Wave], WaveOutputs],
    route: Callable[[list[RouterInput]], Sequence[Decisions]],
    known: Outputs | None = None,
) -> list[FusionInput]:
    """Everything between preprocessing and fusion. `known` has outputs for a lone scan."""
    networks, outputs = network_of(manifest), [dict(known or {}) for _ in scans]

    def run(wanted: Iterable[tuple[int, str, np.ndarray]]) -> None:
        """Each is a scan's number, a member and what it is to see."""
        images: dict[str, dict[int, np.ndarray]] = {}
        for number, name, image in wanted:
            images.setdefault(networks[name], {})[number] = image
        wave = {network: [*by_scan.values()] for network, by_scan in images.items()}
        for network, results in (run_wave(wave) if wave else {}).items():
            for number, result in zip(images[network], results, strict=True):
                outputs[number] |= result

    run(
        (number, name, prepared.images[panel.task.name])
        for number, (prepared, _) in enumerate(scans)
        for panel in manifest.panels
        for name in panel.first_wave
        if name not in outputs[number]
    )
    decided = route(
        [(one.descriptors, outputs[n], options) for n, (one, options) in enumerate(scans)]
    )
    run(
        (number, name, part)
        for number, (prepared, _) in enumerate(scans)
        for task, decision in decided[number].items()
        for part in [decision.part_of(prepared.images[task])]
        for name in decision.further
        if name not in outputs[number] or part.shape != prepared.images[task].shape
    )
    return [
        FusionInput(one.origin, outputs[n], decided[n], one.images if options.explain else None)
        for n, (one, options) in enumerate(scans)
    ]
