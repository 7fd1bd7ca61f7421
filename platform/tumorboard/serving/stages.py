"""What each stage does with a batch, whichever process it runs in."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Protocol

from tumorboard.bundles.bundle import Bundle
from tumorboard.inference.fusion import Fusion, FusionInput
from tumorboard.inference.members import Members, served_networks
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.preprocess import Preprocess
from tumorboard.inference.router import Router
from tumorboard.inference.waves import Decisions, RouterInput
from tumorboard.serving.batching import Checkpoint
from tumorboard.serving.replies import ErrorReply, Reply, or_error, reply_for
from tumorboard.serving.uploads import Received, ScanRequest, receive
from tumorboard.serving.view import ScanView

StageName = Literal["preprocess", "members", "router", "fusion"]
STAGE_DOWN = "A stage of the model is not answering."


class StageDownError(Exception):
    """A replica is dead, or silent for too long."""


class Stages(Protocol):
    async def load(self, bundle: Bundle, version: str) -> None:
        """Returns once every stage can answer for this version, and raises if one cannot."""

    async def check(self) -> None:
        """Raises StageDownError if a stage is down."""

    def run(self, stage: StageName, version: str, batch: Any, checkpoint: Checkpoint) -> Any:
        """What `WORK[stage]` gives for the batch."""


def _preprocess(
    preprocess: Preprocess, requests: Sequence[ScanRequest], checkpoint: Checkpoint
) -> list[list[Received | ErrorReply] | ErrorReply]:
    return [receive(request, preprocess, checkpoint) for request in requests]


def _route(router: Router, scans: Sequence[RouterInput], _: Checkpoint) -> list[Decisions]:
    return [router(*scan) for scan in scans]


def _fuse(
    fusion: Fusion,
    scans: Sequence[tuple[FusionInput, ScanView | None, bool]],
    checkpoint: Checkpoint,
) -> list[Reply | ErrorReply]:
    def reply(fusion_input: FusionInput, view: ScanView | None, rtstruct: bool) -> Reply:
        checkpoint()
        return reply_for(fusion(fusion_input), view, rtstruct)

    return [or_error(partial(reply, *scan), scan[0].origin.name) for scan in scans]


WORK: dict[StageName, Any] = {
    "preprocess": _preprocess,
    "members": Members.run,
    "router": _route,
    "fusion": _fuse,
}
"""Each takes the stage's part of the bundle, a batch and a checkpoint."""


def load_part(stage: StageName, cores: int, share: slice, bundle: Bundle) -> Any:
    """`share` picks the networks to load now."""
    if stage != "members":
        return {"preprocess": Preprocess, "router": Router, "fusion": Fusion}[stage](bundle)
    dimensions = bundle.manifest.panels[0].preprocessing.dimensions
    members = Members(bundle, share_cores(dimensions, cores)[1])
    members.warm_up(served_networks(bundle.manifest)[share])
    return members
