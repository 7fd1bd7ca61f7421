"""Choosing members, resolution and folds for the data, the hardware and the time.

docs/planner.md gives the measurements behind these choices.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.datasets.audited import AuditedCase
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.hardware import Hardware, Speed
from tumorboard.planning.members import suits
from tumorboard.tasks import Task
from tumorboard.training.options import Augmentation

TRANSFORMER = "vit_small_patch14_dinov2"
_CONVOLUTIONAL = ("mobilenetv2_100", "resnet18", "efficientnet_b0")
ENCODERS = (*_CONVOLUTIONAL, TRANSFORMER)
_SIDES = (256, 224, 192, 160, 128)
_EPOCHS_WANTED = 30
# What learning from one picture costs, in GFLOPs at the machine's peak rate.
_CONVOLUTIONAL_COST_AT_160 = 1.0
_SHORT_TRANSFORMER_COST, _WHOLE_TRANSFORMER_COST = 19.0, 55.0
_FEWEST_PICTURES_FOR_TRANSFORMER = 2200
FOR_PICTURES = Augmentation(rotation=24, shear=8, shift=0.1, zoom=0.25, intensity=0.4)
FOR_STUDIES = Augmentation(
    intensity=0.45, bias=0.25, blur=0.3, noise=0.06, fading=0.7, unenhanced=0.2
)
"""For several named sequences, which differ far more between hospitals than within one."""
_LEAN_WIDTHS = (
    [16, 32, 64, 96, 128, 160],
    [16, 48, 96, 128, 192, 256],
    [32, 64, 128, 256, 320, 320],
)
_SLICE_PATCH, _VOLUME_PATCH = 96, 64
_FOLDS = 5
_OVERHEAD_SECONDS = 70


@dataclass(frozen=True)
class Planner:
    tasks: Sequence[Task]
    training: Sequence[AuditedCase]
    dimensions: int
    hardware: Hardware
    speed: Speed
    seconds: float

    @property
    def shared(self) -> dict[str, str]:
        """Each task that can take its networks from another, which learns it as an auxiliary."""
        names = {task.name for task in self.tasks}
        both = all(task.has_truth(one.case) for task in self.tasks for one in self.training)
        pairs = {str(task.auxiliary): task.name for task in self.tasks if task.auxiliary in names}
        return pairs if self.dimensions == 2 and both else {}

    @property
    def members_each(self) -> int:
        """A member needs a core or two to itself, so more cores mean more members."""
        return 4 if self.hardware.gpus else min(4, max(2, self.hardware.cpus // (2 * self._groups)))

    @property
    def device_seconds(self) -> float:
        """What one member can expect of one core or card."""
        seconds = max(self.seconds - _OVERHEAD_SECONDS, self.seconds / 3)
        return seconds * self.hardware.devices / (self.members_each * self._groups)

    def picture_side(self) -> int:
        wanted = _EPOCHS_WANTED * len(self.training)
        affordable = next((side for side in _SIDES if self._pictures(side) >= wanted), _SIDES[-1])
        own = np.median([max(one.shape) for one in self.training])
        return min(affordable, max(64, 32 * math.ceil(own / 32)))

    def folds(self) -> int:
        """Several only where every fold could still train to the full."""
        cases = len(self.training)
        if len({one.group for one in self.training}) < 4 * _FOLDS:
            return 1
        if self.dimensions == 3:
            return _FOLDS if self.hardware.gpus and self.device_seconds > _FOLDS * 3600 else 1
        pictures = min(self._pictures(self.picture_side()), 4 * self._transformer_pictures())
        return _FOLDS if pictures / _FOLDS > max(2 * _EPOCHS_WANTED * cases, 20_000) else 1

    def members(self, folds: int, is_at_hand: Callable[[str], bool]) -> list[MemberSpec]:
        """`is_at_hand` says whether a timm model's weights can be had."""
        if self.dimensions == 3:
            return [
                spec
                for task in self.tasks
                for spec in self._for_volumes(task, is_at_hand)[: self.members_each]
            ]
        encoders: list[dict[str, object]] = [{"model": f"locator/{n}"} for n in _CONVOLUTIONAL]
        side, pictures = self.picture_side(), self._transformer_pictures() / folds
        if pictures >= _FEWEST_PICTURES_FOR_TRANSFORMER and side >= 128 and is_at_hand(TRANSFORMER):
            whole = pictures * _SHORT_TRANSFORMER_COST / _WHOLE_TRANSFORMER_COST
            ample = whole >= max(15 * len(self.training), 10_000)
            transformer: dict[str, object] = {
                "model": f"locator/{TRANSFORMER}",
                "name": "dinov2",
                "size": 224 if ample else 168,
                "options": {"depth": 12, "frozen": 4} if ample else {"depth": 9, "frozen": 4},
            }
            encoders.insert(1, transformer)
        specs = []
        for encoder in encoders[: self.members_each]:
            name = str(encoder.get("name") or encoder["model"]).removeprefix("locator/")
            for task in self.tasks:
                further = {
                    "name": name + task.member_suffix * (len(self.tasks) > 1),
                    "task": task.name,
                    "mirror": task.mirror_averaging and "name" not in encoder,
                    "shares": name if task.name in self.shared else None,
                }
                specs.append(MemberSpec.model_validate(encoder | further))
        return specs

    def _for_volumes(self, task: Task, is_at_hand: Callable[[str], bool]) -> list[MemberSpec]:
        small = np.median([math.prod(one.extent) for one in self.training]) < 100**3
        widths = _LEAN_WIDTHS[1:] if self.hardware.gpus else _LEAN_WIDTHS[:2]
        lean: list[dict[str, object]] = [
            {"model": "lean/unet", "name": name, "options": {"widths": one}}
            for name, one in zip(("lean", "lean-wide"), widths, strict=True)
        ]
        triplanar: list[dict[str, object]] = [
            {"model": f"triplanar/{name}", "patch": _SLICE_PATCH}
            | ({} if small or is_at_hand(name) else {"pretrained": False})
            for name in _CONVOLUTIONAL
        ]
        segmenters: list[Mapping[str, object]] = [
            *lean,
            {"model": "locator/mobilenetv2_100"},
            {"model": "monai/SegResNet"},
        ]
        if self.hardware.gpus and not small:
            segmenters[2] = triplanar[0] | {"patch": None}
        elif not small:
            # On cores, a 3D network needs hours to learn what a pretrained 2D one does in minutes.
            in_3d = [lean[1] | {"patch": _VOLUME_PATCH}] * (self.device_seconds > 3600)
            segmenters = [triplanar[0], *in_3d, *triplanar[1:]]
        classifiers = [{"model": "monai/ResNet"}, {"model": "timm/mobilenetv2_100"}]
        models: list[Mapping[str, object]] = [*classifiers, *segmenters]
        common = {"task": task.name, "mirror": bool(small) and task.mirror_averaging}
        specs = (MemberSpec.model_validate({**model, **common}) for model in models)
        return [spec for spec in specs if suits(spec, task.name)]

    @property
    def _groups(self) -> int:
        return len(self.tasks) - len(self.shared)

    def _pictures(self, side: int) -> float:
        cost = _CONVOLUTIONAL_COST_AT_160 * (side / 160) ** 2
        return self.device_seconds * self.speed.exact / cost

    def _transformer_pictures(self) -> float:
        return self.device_seconds * self.speed.reduced / _SHORT_TRANSFORMER_COST
