"""Starting a run from the members of a base bundle."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import nn

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import SIGNATURES_FILE, WEIGHTS_FILE, member_folder
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.signatures import seen_groups
from tumorboard.datasets.splits import Split
from tumorboard.datasets.stratify import hold_out
from tumorboard.errors import TumorboardError
from tumorboard.job import Job, validated
from tumorboard.members.spec import MemberSpec
from tumorboard.preprocess.preprocessing import Preprocessing

_SETTLED_BY_THAT_RUN = ("steps", "precision", "batch_size", "learning_rate", "workers")
# What mirroring and folds put before the names of a network's weights.
_WRAPPERS = ("", "network.", "networks.0.", "network.networks.0.")


@dataclass(frozen=True)
class BaseBundle:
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

    def keeping_seen_in_training(self, job: Job, audit: Audit, split: Split) -> Split:
        """A patient that the base bundle learned from is not unseen by its descendants."""
        seen, cases = (
            seen_groups(audit, self.signatures),
            split.train + split.validation + split.test,
        )
        if not any(one.group in seen for one in split.validation + split.test):
            return split
        unseen = [one for one in cases if one.group not in seen]
        parts: dict[SplitPart, list[AuditedCase]] = {
            "validation": split.validation,
            "test": split.test,
        }
        part_of = {one.group: p for p, own in parts.items() for one in own if one.group not in seen}
        if unseen and not (job.split.file or audit.part_counts):
            # The parts are drawn again from the new patients, of whom some must still train.
            held = max(len(unseen), 1.5 * (len(split.validation) + len(split.test)))
            shares = {part: len(own) / held for part, own in parts.items() if own}
            part_of = hold_out(unseen, shares, job.seed)
        count = len(cases) - len(unseen)
        return replace(
            split,
            train=[one for one in cases if one.group not in part_of],
            validation=[one for one in cases if part_of.get(one.group) == "validation"],
            test=[one for one in cases if part_of.get(one.group) == "test"],
            notes=[
                *split.notes,
                f"{count} case(s) were seen by the base bundle, and only train.",
            ],
        )

    def load_into(self, network: nn.Module, name: str) -> None:
        """Layers of another size, such as the last for other classes, start afresh."""
        shared = {one.name: one.shares for p in self.bundle.manifest.panels for one in p.members}
        file = f"{member_folder(shared.get(name) or name)}/{WEIGHTS_FILE}"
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
