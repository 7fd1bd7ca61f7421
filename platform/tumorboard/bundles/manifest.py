"""What a bundle says about itself. Changing these records changes the stored format."""

from collections.abc import Sequence
from typing import Any

from tumorboard.ensemble.router import Routing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.schema import Record
from tumorboard.tasks import AnyTask, Scores

FORMAT = 1
MANIFEST_FILE = "manifest.json"
SIGNATURES_FILE = "seen.safetensors"
ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"


def member_folder(name: str) -> str:
    return f"members/{name}"


def knowledge_files(task: str) -> tuple[str, str]:
    return f"knowledge/{task}.hnsw", f"knowledge/{task}.safetensors"


class SweepResult(Record):
    settings: dict[str, Any]
    validation_loss: float
    validation_score: float | None


class MemberRecord(Record):
    name: str
    inputs: tuple[str, ...] = ()
    """For a head, where its features come from. A network has none."""
    sweep: tuple[SweepResult, ...] = ()
    pretrained_weights: str | None
    licence: str | None
    training: dict[str, Any]
    export_gap: float


class Panel(Record):
    """The members that share a task, and how they are weighed."""

    task: AnyTask
    preprocessing: Preprocessing
    members: tuple[MemberRecord, ...]
    routing: Routing
    known_cases: int

    def networks_for(self, weights: Sequence[float]) -> list[MemberRecord]:
        """The networks that must run: those with a weight, and those that feed a head with one."""
        used = [member for member, weight in zip(self.members, weights, strict=True) if weight]
        names = {name for member in used for name in member.inputs or [member.name]}
        return [member for member in self.members if member.name in names]


class MethodResult(Record):
    method: str
    weights: tuple[float, ...] | None
    """None where they differ from scan to scan."""
    validation_loss: float | None
    test: Scores | None


class DataSummary(Record):
    fingerprint: str
    by_patient: bool
    cases: dict[str, int]
    groups: dict[str, int]
    """Patients, or groups of like images where there are no ids, in each part of the split."""


class Manifest(Record):
    format: int = FORMAT
    version: str
    panels: tuple[Panel, ...]
    results: dict[str, tuple[MethodResult, ...]]
    data: DataSummary
    job: dict[str, Any]
    libraries: dict[str, str]
    checksums: dict[str, str]
