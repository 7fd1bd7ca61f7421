"""Semi-supervised fuzzy c-means (Pedrycz and Waletzky 1997), with a fuzzifier of 2.

It minimises the sum, over points and clusters, of (u² + alpha (u - f)²) d²: u is the membership,
f the given one, which is zero for an unlabelled point, and d the distance to the cluster's centre.
"""

import numpy as np

_MOST_ROUNDS = 100
_TOLERANCE = 1e-5


def fuzzy_c_means(
    points: np.ndarray, given: np.ndarray, alpha: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and memberships, from (points, features) and (points, clusters) given memberships.

    Each cluster starts at its labelled points. `alpha` defaults to all points over labelled ones.
    """
    labelled = given.sum(1, keepdims=True)
    if alpha is None:
        alpha = len(points) / max(1, int(np.count_nonzero(labelled)))
    pull, cost = given.astype(float), np.inf
    for _ in range(_MOST_ROUNDS):
        centres = pull.T @ points / np.maximum(pull.sum(0), 1e-12)[:, None]
        squared = ((points[:, None] - centres) ** 2).sum(-1) + 1e-12
        unsupervised = 1 / (squared * (1 / squared).sum(1, keepdims=True))
        memberships = ((1 + alpha * (1 - labelled)) * unsupervised + alpha * given) / (1 + alpha)
        pull = memberships**2 + alpha * (memberships - given) ** 2
        before, cost = cost, (pull * squared).sum()
        if before - cost <= _TOLERANCE * cost:
            break
    return centres, memberships
