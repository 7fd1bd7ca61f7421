"""What a bundle says about itself. Changing these records changes the stored format."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from tumorboard.bundles.skulls import Skulls
from tumorboard.ensemble.calibration import Calibration
from tumorboard.ensemble.cascade import Cascade
from tumorboard.ensemble.quality import Quality
from tumorboard.ensemble.router import Routing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.schema import Record
from tumorboard.tasks import AnyTask, Scores

FORMAT = 2
FORMAT_FILE = "format"
"""In every sealed bundle, so that its manifest cannot pass for one of format 1."""
MANIFEST_FILE = "manifest.json"
SIGNATURES_FILE = "seen.safetensors"
ONNX_FILE = "model.onnx"
REPORT_FILE = "report.html"
INT8_FILE = "model.int8.onnx"
WEIGHTS_FILE = "weights.safetensors"


def member_folder(name: str) -> str:
    return f"members/{name}"


def knowledge_files(task: str) -> tuple[str, str]:
    return f"knowledge/{task}.hnsw", f"knowledge/{task}.safetensors"


def familiarity_file(task: str) -> str:
    return f"knowledge/{task}.familiar.safetensors"


def pictures_file(task: str) -> str:
    return f"knowledge/{task}.pictures.safetensors"


class SweepResult(Record):
    settings: dict[str, Any]
    validation_loss: float
    validation_score: float | None


class MemberRecord(Record):
    name: str
    inputs: tuple[str, ...] = ()
    """For a head, where its features come from. A network has none."""
    shares: str | None = None
    """The member whose files it has in place of its own: it is a further output of that network."""
    sweep: tuple[SweepResult, ...] = ()
    pretrained_weights: str | None
    licence: str | None
    training: tuple[dict[str, Any], ...]
    """How it went, for each fold."""
    export_gap: float
    operations: float = 0
    """Floating-point operations for one window."""
    backends: tuple[str, ...] = ("onnx-float32",)
    """The ways to run it that kept its validation scores, fastest first."""
    contribution: float | None = None
    """Its Shapley value, in validation loss."""


class Panel(Record):
    """The members that share a task, and how they are weighed."""

    task: AnyTask
    preprocessing: Preprocessing
    members: tuple[MemberRecord, ...]
    routing: Routing
    known_cases: int
    validation_score: float | None = None
    """The headline score of the served weights, at the members' resolution."""
    cascade: Cascade | None = None
    calibration: Calibration | None = None
    described_by_answer: bool = False
    """Whether the knowledge base holds what the members found, and not image statistics."""
    quality: Quality | None = None
    search_progress: tuple[tuple[float, ...], ...] = ()
    """For each island of the genetic search, the least loss in each generation."""

    @property
    def networks(self) -> list[str]:
        """Those that may run on a scan."""
        return [member.name for member in self.networks_for(self.routing.weights)]

    @property
    def first_wave(self) -> list[str]:
        """Those that run on every scan."""
        if self.routing.selects:
            return []
        return list(self.cascade.first_wave) if self.cascade else self.networks

    def networks_for(self, weights: Sequence[float]) -> list[MemberRecord]:
        """The networks that must run: those with a weight, and those that feed a head with one."""
        used = [member for member, weight in zip(self.members, weights, strict=True) if weight]
        names = {name for member in used for name in member.inputs or [member.name]}
        return [member for member in self.members if member.name in names]


class MethodResult(Record):
    method: str
    routing: Routing
    validation_loss: float | None
    task: AnyTask | None = None
    """With the method's own decoding, if that is not the served one."""
    test: Scores | None = None

    @property
    def weights(self) -> tuple[float, ...] | None:
        """None where they differ from scan to scan."""
        return None if self.routing.varies else self.routing.weights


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
    """By task. The served method comes last."""
    left_out: dict[str, str] = Field(default_factory=dict)
    """Members that could not be trained, and why."""
    warnings: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By task, the reasons to doubt its test score."""
    timed_on: str = ""
    """The kind of machine on which the members' backends were ranked."""
    skulls: Skulls = Skulls(in_training="unknown")
    data: DataSummary
    job: dict[str, Any]
    libraries: dict[str, str]
    checksums: dict[str, str] = Field(default_factory=dict)
    sizes: dict[str, int] = Field(default_factory=dict)
    """In bytes, so that a listing shows a file that was cut short. Format 1 has none."""
    seal: str | None = None
    """The checksum of the rest of the stored manifest. Format 1 has none."""
