"""Starting a run from the members of an earlier bundle."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import nn

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import SIGNATURES_FILE, WEIGHTS_FILE, member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.signatures import seen_groups
from tumorboard.datasets.splits import Split
from tumorboard.errors import TumorboardError
from tumorboard.job import Job, validated
from tumorboard.members.spec import MemberSpec
from tumorboard.preprocess.preprocessing import Preprocessing

_SETTLED_BY_THAT_RUN = ("steps", "precision", "batch_size", "learning_rate", "workers")
# What mirroring and folds put before the names of a network's weights.
_WRAPPERS = ("", "network.", "networks.0.", "network.networks.0.")


@dataclass(frozen=True)
class Earlier:
    bundle: Bundle

    @property
    def signatures(self) -> np.ndarray:
        return safetensors.numpy.load_file(self.bundle.file(SIGNATURES_FILE))["signatures"]

    def with_its_members(self, job: Job) -> Job:
        if job.members:
            return job
        members = tuple(
            validated(
                MemberSpec,
                {key: value for key, value in member.items() if key not in _SETTLED_BY_THAT_RUN},
                self.bundle.location,
            )
            for member in self.bundle.manifest.job["members"]
        )
        return job.model_copy(update={"members": members})

    def preprocessing(self, task: str) -> Preprocessing | None:
        panels = self.bundle.manifest.panels
        return next((panel.preprocessing for panel in panels if panel.task.name == task), None)

    def keeping_seen_in_training(self, audit: Audit, split: Split) -> Split:
        """A patient that the earlier bundle learned from is not unseen by its descendants."""
        seen = seen_groups(audit, self.signatures)
        moved = [one for one in split.validation + split.test if one.group in seen]
        note = f"{len(moved)} held-out case(s) were seen by the earlier bundle, and now train."
        return replace(
            split,
            train=split.train + moved,
            validation=[one for one in split.validation if one.group not in seen],
            test=[one for one in split.test if one.group not in seen],
            notes=split.notes + [note] * bool(moved),
        )

    def load_into(self, network: nn.Module, name: str) -> None:
        """Layers of another size, such as the last for other classes, start afresh."""
        file = f"{member_folder(name)}/{WEIGHTS_FILE}"
        if file not in self.bundle.manifest.checksums:
            return
        stored, own = safetensors.torch.load_file(self.bundle.file(file)), network.state_dict()
        fitting = max(
            (
                {
                    key: stored[wrapper + key]
                    for key, value in own.items()
                    if wrapper + key in stored and stored[wrapper + key].shape == value.shape
                }
                for wrapper in _WRAPPERS
            ),
            key=len,
        )
        if len(fitting) < len(own) / 2:
            raise TumorboardError(
                f"Member '{name}' of {self.bundle.location} is another network than the job's. "
                "Give the job's member another `name`, or the same model and options."
            )
        network.load_state_dict(fitting, strict=False)
