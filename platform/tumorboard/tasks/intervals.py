"""Confidence intervals by a bootstrap over patients. Input is what `Task.shares` gives."""

from typing import NamedTuple

import numpy as np

from tumorboard.schema import Record
from tumorboard.tasks.task import Task

_RESAMPLES = 2000


class Interval(NamedTuple):
    value: float
    low: float | None
    """Like `high`, None where the score rests on one patient, whose resamples are all alike."""
    high: float | None


class Baseline(Record):
    """The best that an answer which ignores the scan does on the same cases."""

    name: str
    score: float
    lead: Interval
    """The model's, over it."""


def headline(shares: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
    """The score with each patient counted once, or as often as each row of `draws` says."""
    above, below = shares.sum(1) if draws is None else draws @ shares
    present = below > 0
    return (above / np.where(present, below, 1)).sum(-1) / present.sum(-1).clip(1)


def resampled(shares: np.ndarray) -> np.ndarray:
    """The draws depend only on the number of patients, so two methods' results are paired."""
    patients = shares.shape[1]
    random = np.random.default_rng(0)
    even = np.full(patients, 1 / patients)
    chunks = (random.multinomial(patients, even, 100) for _ in range(_RESAMPLES // 100))
    return np.concatenate([headline(shares, draws) for draws in chunks])


def interval(shares: np.ndarray, baseline: np.ndarray | None = None) -> Interval:
    """95%, for the score or for its lead over a baseline on the same patients."""
    value, scores = headline(shares), resampled(shares)
    if baseline is not None:
        value, scores = value - headline(baseline), scores - resampled(baseline)
    if shares[1].any(-1).sum() < 2:
        return Interval(float(value), None, None)
    # A resample may draw none of the patients who have a rare class or region.
    scores = scores[resampled(shares[[1, 1]]) > 0]
    return Interval(float(value), *np.quantile(scores, [0.025, 0.975]).tolist())


def baseline_of(task: Task, counts: np.ndarray, patients: np.ndarray) -> Baseline | None:
    if (found := task.baseline(counts, patients)) is None:
        return None
    name, plain = found[0], task.shares(found[1], patients)
    lead = interval(task.shares(counts, patients), plain)
    return Baseline(name=name, score=float(headline(plain)), lead=lead)
