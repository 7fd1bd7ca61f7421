"""Putting deepbet's two networks in a bundle whose training scans had no skulls.

Only the weights in its wheel are used. The package is never imported.
"""

import hashlib
import warnings
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import torch

from tumorboard.bundles.skulls import COARSE_FILE, FINE_FILE, LICENCE_FILE, ExtractorRecord, Skulls
from tumorboard.datasets.audited import AuditedCase

_WEIGHTS = {COARSE_FILE: "data/models/bbox_model.pt", FINE_FILE: "data/models/model.pt"}
_CHECKSUMS = (
    "39a7b2b5f799faa1391ea97bfcdc0b9299f20d84f2316a4ff8918dc4685e40aa",
    "de8ee7c69654d0dd3935dc4a5d84571d8ecf4637a6bfc01df399c4c2bc86e0fd",
)
_DEEPBET = ExtractorRecord(
    name="deepbet 1.0.2",
    source="https://github.com/wwu-mmll/deepbet",
    licence="MIT",
    source_checksums=dict(zip(_WEIGHTS.values(), _CHECKSUMS, strict=True)),
)
_NEARLY_ALL = 0.9


def export_skulls(folder: Path, training: Sequence[AuditedCase]) -> Skulls:
    """Without deepbet installed, the bundle sends a head with a skull to review."""
    skulls = [one.has_skull for one in training if one.has_skull is not None]
    if 2 * len(skulls) <= len(training):
        return Skulls(in_training="unknown")
    if skulls.count(False) >= _NEARLY_ALL * len(skulls):
        return Skulls(in_training="removed", extractor=export_extractor(folder))
    return Skulls(in_training="present" if sum(skulls) >= _NEARLY_ALL * len(skulls) else "mixed")


def export_extractor(folder: Path) -> ExtractorRecord | None:
    package = next(iter(distributions(name="deepbet")), None)
    if package is None:
        return None
    files = {name: Path(str(package.locate_file(name))) for name in _WEIGHTS.values()}
    # TorchScript holds code, and other wheels may write to the same top-level `data` folder.
    found = {n: hashlib.sha256(f.read_bytes()).hexdigest() for n, f in files.items() if f.is_file()}
    if found != _DEEPBET.source_checksums:
        return None
    (folder / LICENCE_FILE).parent.mkdir(parents=True, exist_ok=True)
    (folder / LICENCE_FILE).write_text(package.read_text("LICENSE") or "", "utf-8")
    for target, name in _WEIGHTS.items():
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                torch.jit.load(files[name], map_location="cpu").eval(),
                (torch.zeros(1, 1, 64, 64, 64),),
                folder / target,
                dynamo=False,
                opset_version=18,
                input_names=["image"],
                output_names=["probabilities"],
                dynamic_axes={"image": {2: "x", 3: "y", 4: "z"}},
            )
    return _DEEPBET
