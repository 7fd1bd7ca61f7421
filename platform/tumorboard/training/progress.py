"""How far a network has come. The queue passes this on, and should not load PyTorch to do so."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done: float
    step: int
    loss: float
    validation_loss: float | None = None
