"""The best that choosing one member for each patient could do, with the truth in hand."""

from collections.abc import Sequence

import numpy as np

from tumorboard.tasks.intervals import headline


def oracle_shares(members: Sequence[np.ndarray]) -> np.ndarray:
    """Takes each member's `Task.shares`, and chooses by the headline score itself.

    A choice can change which regions count, and so the weight of other patients' scores. So it
    starts from the best member, and takes only the changes that raise the whole score.
    """

    def score(shares: np.ndarray) -> float:
        return float(headline(shares))

    chosen = max(members, key=score).astype(float)
    totals = chosen.sum(1, keepdims=True)
    for patient in range(chosen.shape[1]):
        others = totals - chosen[:, [patient]]
        totals = max([totals, *(others + one[:, [patient]] for one in members)], key=score)
        chosen[:, [patient]] = totals - others
    return chosen
