"""A network with its optimiser: one step of learning, and the state that a checkpoint holds."""

import copy
import time
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tumorboard.members.spec import Precision
from tumorboard.training.augment import augment
from tumorboard.training.feed import Batch
from tumorboard.training.lesson import Lesson
from tumorboard.training.precision import reduced
from tumorboard.training.team import Team

Tensors = dict[str, torch.Tensor]
_SECONDS_WORTH_TIMING = 45
_SECONDS_WORTH_COMPILING = 900


class Learner:
    def __init__(
        self,
        network: nn.Module,
        lesson: Lesson,
        device: torch.device,
        precision: Precision,
        team: Team,
        seconds: float | None = None,
    ) -> None:
        self.network, self._lesson, self._device = network, lesson, device
        self._precision, self._team = precision, team
        self._optimiser = _optimiser(network)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
        self._forward: Any = team.share(network)
        if device.type == "cuda" and (seconds or 0) > _SECONDS_WORTH_COMPILING:
            # Where a network or the machine's compiler fails, PyTorch then runs it uncompiled.
            torch._dynamo.config.suppress_errors = True
            self._forward = torch.compile(self._forward)

    def step(self, batch: Batch, number: int, rate_share: float) -> torch.Tensor:
        seed = int(np.random.SeedSequence([self._lesson.seed, number]).generate_state(1)[0])
        torch.manual_seed(seed + self._team.rank)
        for group in self._optimiser.param_groups:
            group["lr"] = self._lesson.learning_rate * group["share"] * rate_share
        loss = self._loss(self._forward, _augmented(batch, self._lesson))
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return self._team.mean(loss.detach())

    def check(self, batches: list[Batch]) -> float:
        """The loss without augmentation, learning nothing."""
        self._set_checking(True)
        with torch.no_grad():
            losses = [self._loss(self.network, batch).item() for batch in batches]
        self._set_checking(False)
        return sum(losses) / len(losses)

    def state(self) -> Tensors:
        moments = self._optimiser.state_dict()["state"]
        return prefixed("network", self.network.state_dict()) | {
            f"optimiser.{number}.{name}": value
            for number, values in moments.items()
            for name, value in values.items()
        }

    def restore(self, tensors: Tensors) -> None:
        self.network.load_state_dict(under("network", tensors))
        moments: dict[int, Tensors] = {}
        learned = [one for group in self._optimiser.param_groups for one in group["params"]]
        for key, value in under("optimiser", tensors).items():
            number, name = key.split(".")
            # A fused step pairs values by their place in memory, so the layouts must match.
            like = learned[int(number)]
            laid_out = torch.empty_like(like).copy_(value) if name != "step" else value
            moments.setdefault(int(number), {})[name] = laid_out
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _set_checking(self, checking: bool) -> None:
        for part in self.network.train(not checking).modules():
            if hasattr(part, "checking"):
                vars(part)["checking"] = checking

    def _loss(self, network: nn.Module, batch: Batch) -> torch.Tensor:
        images, lesson = batch["image"], self._lesson
        with reduced(self.network, self._device, self._precision):
            output = network(images.to(memory_format=_channels_last(images)))
        logits, *regions = output if isinstance(output, tuple) else [output]
        logits = logits[:, : len(lesson.task.outputs)]  # a head's backbone may add its features
        loss = lesson.task.loss(logits.float().contiguous(), batch["target"])
        if lesson.guide and regions:
            masks = functional.interpolate(regions[0].float(), images.shape[2:], mode="bilinear")
            loss = loss + lesson.guide.loss(masks.contiguous(), batch["guide"])
        return loss


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {name[len(start) :]: one for name, one in tensors.items() if name.startswith(start)}


def place(network: nn.Module, device: torch.device) -> None:
    network.to(device).train()
    for parameter in network.parameters():
        if parameter.ndim in (4, 5):
            parameter.data = parameter.data.to(memory_format=_channels_last(parameter))


def fastest_precision(
    network: nn.Module, lesson: Lesson, device: torch.device, seconds: float | None
) -> Precision:
    """On a CPU with bfloat16 instructions, it doubles some networks' speed and halves others'."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(False) else "float16"
    brief = seconds < _SECONDS_WORTH_TIMING if seconds else lesson.steps and lesson.steps < 30
    if brief or device.type != "cpu" or not torch.cpu._is_avx512_bf16_supported():
        return "float32"
    trial, batch = copy.deepcopy(network), lesson.feed().batch(0, min(8, lesson.batch_size))
    costs: dict[Precision, float] = {"float32": np.inf, "bfloat16": np.inf}
    for precision in [*costs] * 2:
        started = time.process_time()
        with suppress(RuntimeError):  # an operation that has no bfloat16 form
            Learner(trial, lesson, device, precision, Team(alone=True)).step(batch, 0, 0)
            costs[precision] = min(costs[precision], time.process_time() - started)
    return "bfloat16" if costs["bfloat16"] < 0.9 * costs["float32"] else "float32"


def _augmented(batch: Batch, lesson: Lesson) -> Batch:
    if not lesson.augmentation:
        return batch
    moving = "guide" if lesson.guide else "target"
    images, targets = augment(
        batch["image"], batch[moving], lesson.augmentation, lesson.spacing, torch.default_generator
    )
    return batch | {"image": images, moving: targets}


def _channels_last(tensor: torch.Tensor) -> torch.memory_format:
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def _optimiser(network: nn.Module) -> torch.optim.Optimizer:
    """A module with a `rate_share` learns at that share of the rate."""
    shares = {
        weight: share
        for part in network.modules()
        if (share := getattr(part, "rate_share", None))
        for weight in part.parameters()
    }
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for weight in network.parameters():
        if weight.requires_grad:
            groups.setdefault((shares.get(weight, 1.0), weight.ndim > 1), []).append(weight)
    settings = [
        {"params": weights, "share": share, "weight_decay": 0.05 * decays}
        for (share, decays), weights in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
