"""A network with its optimiser: one step of learning, and the state that a checkpoint holds."""

import copy
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tumorboard.members.spec import Precision
from tumorboard.training.augment import augment, vary_sequences
from tumorboard.training.checkpoints import Checkpoint, Tensors, prefixed
from tumorboard.training.config import TrainConfig
from tumorboard.training.distributed import ProcessGroup
from tumorboard.training.loader import Batch
from tumorboard.training.precision import cpu_has_bfloat16, reduced

_SECONDS_WORTH_TIMING = 45


class Trainer:
    def __init__(
        self, network: nn.Module, config: TrainConfig, device: torch.device, group: ProcessGroup
    ) -> None:
        self.network, self._config, self._device, self._group = network, config, device, group
        self._precision: Precision = config.precision or "float32"
        self._optimiser = _optimiser(network)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == "float16")
        self._forward: Any = group.data_parallel(network)

    def compile(self) -> None:
        # Where a network or the machine's compiler fails, PyTorch then runs it uncompiled.
        torch._dynamo.config.suppress_errors = True
        self._forward = torch.compile(self._forward)

    def step(self, batch: Batch, number: int, rate_share: float) -> torch.Tensor:
        seed = int(np.random.SeedSequence([self._config.seed, number]).generate_state(1)[0])
        torch.manual_seed(seed + self._group.rank)
        for group in self._optimiser.param_groups:
            group["lr"] = self._config.learning_rate * group["share"] * rate_share
        loss = self._loss(self._forward, _augmented(batch, self._config))
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return self._group.mean(loss.detach())

    def check(self, batches: list[Batch]) -> float:
        """The loss without augmentation, learning nothing."""
        self._set_checking(True)
        with torch.no_grad():
            losses = [self._loss(self.network, batch).item() for batch in batches]
        self._set_checking(False)
        return sum(losses) / len(losses)

    def state(self) -> Tensors:
        moments = self._optimiser.state_dict()["state"]
        scaler = {name: torch.tensor(one) for name, one in self._scaler.state_dict().items()}
        return (
            prefixed("network", self.network.state_dict())
            | prefixed("scaler", scaler)
            | {
                f"optimiser.{number}.{name}": value
                for number, values in moments.items()
                for name, value in values.items()
            }
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.under("network"))
        if scaler := checkpoint.under("scaler"):
            self._scaler.load_state_dict({name: one.item() for name, one in scaler.items()})
        moments: dict[int, Tensors] = {}
        learned = [one for group in self._optimiser.param_groups for one in group["params"]]
        for key, value in checkpoint.under("optimiser").items():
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
        images, config = batch["image"], self._config
        with reduced(self.network, self._device, self._precision):
            output = network(channels_last(images))
        logits, *regions = output if isinstance(output, tuple) else [output]
        logits = logits[:, : len(config.task.outputs)]  # a head's backbone may add its features
        loss = config.task.loss(logits.float().contiguous(), batch["target"])
        if config.auxiliary and regions:
            masks = functional.interpolate(regions[0].float(), images.shape[2:], mode="bilinear")
            loss = loss + config.auxiliary.loss(masks.contiguous(), batch["auxiliary"])
        return loss


def move_to(network: nn.Module, device: torch.device) -> nn.Module:
    for parameter in network.to(device).parameters():
        parameter.data = channels_last(parameter.data)
    return network.train()


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.to(memory_format=formats.get(tensor.ndim, torch.preserve_format))


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_precision(
    network: nn.Module, config: TrainConfig, device: torch.device, seconds: float = 0
) -> Precision:
    """The config's, if this device has the instructions for it, and else the fastest.

    On a CPU, bfloat16 doubles some networks' speed and halves others', so both are timed.
    """
    usable: list[Precision] = ["float32"]
    if device.type == "cuda":
        usable.append("float16")
        usable += ["bfloat16"] if torch.cuda.is_bf16_supported(False) else []
    elif device.type == "cpu" and cpu_has_bfloat16():
        usable.append("bfloat16")
    if config.precision in usable:
        return config.precision
    if device.type == "cuda":
        return usable[-1]
    brief = seconds < _SECONDS_WORTH_TIMING or (config.steps or 30) < 30
    if len(usable) == 1 or brief or not list(network.parameters()):
        return "float32"
    config = replace(config, window=config.patch or config.window)
    trial = move_to(copy.deepcopy(network), device)
    batch = config.loader().batch(0, min(8, config.batch_size))
    costs = dict.fromkeys(usable, np.inf)
    for precision in usable * 2:
        started, timed = time.process_time(), replace(config, precision=precision)
        with suppress(RuntimeError):  # an operation that has no bfloat16 form
            Trainer(trial, timed, device, ProcessGroup(alone=True)).step(batch, 0, 0)
            costs[precision] = min(costs[precision], time.process_time() - started)
    return "bfloat16" if costs["bfloat16"] < 0.9 * costs["float32"] else "float32"


def _augmented(batch: Batch, config: TrainConfig) -> Batch:
    if not config.augmentation:
        return batch
    moving = "auxiliary" if config.auxiliary else "target"
    spacing = config.spacing if batch["image"].ndim == 5 else None
    images, targets, amounts = batch["image"], batch[moving], config.augmentation
    if sequences := config.optional_sequences:
        enhancing = (config.auxiliary or config.task).enhancing_outputs
        images, targets = vary_sequences(
            images, targets, amounts, sequences, enhancing, torch.default_generator
        )
    images, targets = augment(images, targets, amounts, spacing, torch.default_generator)
    return batch | {"image": images, moving: targets}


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
