"""Members that are fitted in one go rather than by gradient descent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn


class Fitted(nn.Module):
    """What was learned is held in buffers, so it is saved and exported like any network."""

    def fit(self, images: np.ndarray, targets: np.ndarray, seed: int) -> None:
        """Learn from (cases, channels, *shape) and (cases, outputs[, *shape]) arrays."""
        raise NotImplementedError

    def keep(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
            self.register_buffer(name, torch.tensor(array, dtype=dtype))

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        # The buffers' sizes depend on the data that they were fitted to.
        self.keep(**{name: state[prefix + name].numpy() for name in self._buffers})
        super()._load_from_state_dict(state, prefix, *rest)
