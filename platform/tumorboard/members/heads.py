"""Classifiers of features, which come from other members or from texture: `head/svm`.

A head takes its features as a picture one pixel wide. scikit-learn fits the classical ones, and
what it learned is copied to tensors, so that a bundle needs neither it nor a pickle.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.fitted import Fitted
from tumorboard.members.registry import Built, Family, refuse_pretrained
from tumorboard.members.spec import IOSpec, MemberSpec

# Keeps a vote or a leaf from ruling a class out altogether.
_FLOOR = 1e-3
# A margin of one, where support vectors lie, then means about 90%.
_MARGIN_TO_LOGIT = 2.0


class _Classical(Fitted):
    def __init__(self, features: int, outputs: int, **options: Any) -> None:
        super().__init__()
        self.outputs, self.options = outputs, options
        # Fitted to noise for a start, which also tries the options.
        labels = np.arange(8 * outputs) % outputs
        self.learn(np.random.default_rng(0).normal(size=(len(labels), features)), labels, 0)

    def fit(self, images: np.ndarray, targets: np.ndarray, seed: int) -> None:
        self.learn(images.reshape(len(images), -1), targets.argmax(1), seed)

    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        """Every class is among the labels."""
        raise NotImplementedError


class Logistic(_Classical):
    weight: torch.Tensor
    bias: torch.Tensor

    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(**{"C": 0.1, "max_iter": 500} | self.options)
        self._keep_planes(model.fit(features, labels), 1.0)

    def _keep_planes(self, model: Any, scale: float) -> None:
        # With two classes scikit-learn gives only the second one's plane.
        missing = self.outputs - len(model.coef_)
        weight, bias = (
            np.pad(model.coef_, ((missing, 0), (0, 0))),
            np.pad(model.intercept_, (missing, 0)),
        )
        self.keep(weight=scale * weight, bias=scale * bias)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return batch.flatten(1) @ self.weight.T + self.bias


class Svm(Logistic):
    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        from sklearn.svm import LinearSVC

        model = LinearSVC(**{"C": 0.1, "random_state": seed} | self.options)
        self._keep_planes(model.fit(features, labels), _MARGIN_TO_LOGIT)


class Neighbours(_Classical):
    known: torch.Tensor
    votes: torch.Tensor

    def __init__(self, features: int, outputs: int, neighbours: int = 5) -> None:
        super().__init__(features, outputs)
        self.neighbours = neighbours

    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.keep(known=features, votes=np.eye(self.outputs)[labels])

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        nearness = 2 * batch.flatten(1) @ self.known.T - (self.known**2).sum(1)
        nearest = nearness.topk(min(self.neighbours, int(self.known.shape[0]))).indices
        return (self.votes[nearest].mean(1) + _FLOOR).log()


class NaiveBayes(_Classical):
    means: torch.Tensor
    variances: torch.Tensor
    priors: torch.Tensor

    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        from sklearn.naive_bayes import GaussianNB

        model = GaussianNB(**{"var_smoothing": 1e-2} | self.options).fit(features, labels)
        self.keep(means=model.theta_, variances=model.var_.clip(1e-9), priors=model.class_prior_)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        misfit = (batch.flatten(1)[:, None] - self.means) ** 2 / self.variances
        return self.priors.log() - 0.5 * (misfit + self.variances.log()).sum(2)


class DecisionTree(_Classical):
    columns: torch.Tensor
    thresholds: torch.Tensor
    sides: torch.Tensor
    """(splits, leaves): 1 where a leaf lies right of a split, -1 where left, else 0."""
    shares: torch.Tensor

    def learn(self, features: np.ndarray, labels: np.ndarray, seed: int) -> None:
        from sklearn.tree import DecisionTreeClassifier

        settings = {"max_leaf_nodes": 256, "min_samples_leaf": 2, "random_state": seed}
        tree = DecisionTreeClassifier(**settings | self.options).fit(features, labels).tree_
        paths = np.zeros((tree.node_count, tree.node_count))
        for node in np.flatnonzero(tree.children_left >= 0):  # parents come before children
            for child, side in ((tree.children_left[node], -1), (tree.children_right[node], 1)):
                paths[child] = paths[node]
                paths[child, node] = side
        leaves = tree.children_left < 0
        self.keep(
            columns=tree.feature.clip(0),
            thresholds=tree.threshold,
            sides=paths[leaves].T,
            shares=tree.value[leaves, 0],
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        turns = 2 * (batch.flatten(1)[:, self.columns] > self.thresholds).float() - 1
        reached = turns @ self.sides > self.sides.abs().sum(0) - 0.5
        return (reached.float() @ self.shares + _FLOOR).log()


def _cnn(
    features: int, outputs: int, width: int = 16, kernel: int = 3, layers: int = 2
) -> nn.Module:
    stack: list[nn.Module] = []
    for inputs in (1, *[width] * (layers - 1)):
        stack += [nn.Conv2d(inputs, width, (kernel, 1), padding="same"), nn.ReLU()]
        stack.append(nn.MaxPool2d((2, 1), ceil_mode=True))
        features = -(-features // 2)
    return nn.Sequential(
        *stack, nn.Flatten(), nn.Dropout(0.3), nn.Linear(width * features, outputs)
    )


MODELS: dict[str, Callable[..., nn.Module]] = {
    "linear": Logistic,
    "svm": Svm,
    "knn": Neighbours,
    "naive_bayes": NaiveBayes,
    "tree": DecisionTree,
    "cnn": _cnn,
}


class Heads(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        if name not in MODELS:
            nearest = did_you_mean(spec.model, [f"head/{known}" for known in MODELS])
            raise TumorboardError(f"There is no head '{name}'. {nearest}")
        refuse_pretrained(spec)

    def is_dense(self, name: str) -> bool:
        return False

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        return Built(MODELS[name](io.shape[0], io.outputs, **spec.options))


family = Heads()
