"""Learning to do without a sequence, and claiming nothing that only it could show."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tumorboard.datasets.mask_scheme import BINARY, BRATS_SCHEMES, MaskScheme
from tumorboard.ensemble.descriptor import describe_scan
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.scans import Channels
from tumorboard.scans.scan import Grid
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.tasks import Segmentation
from tumorboard.training.augment import vary_sequences
from tumorboard.training.options import Augmentation

NESTED = next(one for one in BRATS_SCHEMES if len(one.regions) == 3)


def batch(count=64):
    images, targets = torch.ones(count, 4, 12, 14), torch.zeros(count, 3, 12, 14)
    targets[..., 2:10, 3:12] = 1
    images[:, 1:] += targets[:, :1]
    return images, targets


def varied(images, targets, seed=0, **amounts):
    random = torch.Generator().manual_seed(seed)
    return vary_sequences(images, targets, Augmentation(**amounts), SEQUENCES, [2], random)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sets(st.integers(0, 3), max_size=3))
def test_a_study_never_loses_its_last_sequence(seed, lacking):
    images, targets = batch()
    images[:, [*lacking]] = 0
    left = varied(images, targets, seed, missing=1)[0].amax((2, 3)) > 0
    assert left.any(1).all() and not left[:, [*lacking]].any()
    assert len(lacking) == 3 or left.sum(1).min() < 4 - len(lacking)


def test_a_tumour_that_is_made_not_to_enhance_keeps_its_core():
    images, targets = varied(*batch(), missing=0.05, unenhanced=0.5)
    whole = (images.amax((2, 3)) > 0).all(1)
    enhances, marked = images[whole, 1, 6, 7] > 1.5, targets[whole, 2, 6, 7] > 0
    assert torch.equal(enhances, marked) and 15 < marked.sum() < 45
    assert targets[:, :2, 6, 7].all()


def test_fading_changes_only_the_lesion_and_only_toward_tissue():
    images = varied(*batch(), missing=0.05, fading=0.7)[0]
    images = images[(images.amax((2, 3)) > 0).all(1)]
    assert (images[..., 0, 0] == 1).all()
    assert 2**0.3 <= images[:, 1:, 6, 7].min() < 1.5 and images.max() == 2


@pytest.mark.parametrize(
    ("scheme", "chances"),
    [(NESTED, [0.9, 0.3, 0.8]), (MaskScheme.of_labels("own", NESTED.labels), [0.1, 0.2, 0.7])],
)
def test_without_contrast_what_seems_to_enhance_is_only_core(scheme, chances):
    task, probabilities = Segmentation(scheme=scheme), np.zeros((3, 6, 7, 5), np.float32)
    probabilities[:, 1:4, 1:4, 1:4] = np.reshape(chances, (3, 1, 1, 1))

    def found(missing):
        findings = task.findings(
            task.assessable(probabilities, missing), Grid((6, 7, 5), (2, 2, 2))
        )
        return task.qualified(findings, missing)

    plain, full = found(["t1ce"]), found(["t2"])
    assert "enhancing" in plain["not_assessable"] and "enhancing" not in plain["lesions"]
    assert plain["mask_labels"][plain["mask"][2, 2, 2]] == "tumour_core"
    assert full["mask_labels"][full["mask"][2, 2, 2]] == "enhancing"
    assert "not_assessable" not in full and not Segmentation(scheme=BINARY).not_assessable(["t1ce"])


def test_a_missing_sequence_does_not_make_a_study_unfamiliar_but_noise_does():
    random, channels = np.random.default_rng(0), Channels(names=SEQUENCES, optional=True)
    radius = np.linalg.norm(np.indices((32, 32, 32)) - 15.5, axis=0)

    def study():
        head = radius < random.uniform(11, 14)
        return head * (random.uniform(0.8, 1.2, (4, 1, 1, 1)) + 0.1 * random.random(radius.shape))

    known = np.stack([describe_scan(study(), channels).statistics for _ in range(30)])
    familiarity = Familiarity.fit(known, np.arange(30))
    kept = np.reshape([1, 0, 1, 1], (4, 1, 1, 1))
    new, noise = (
        describe_scan(one * kept, channels) for one in (study(), random.random((4, *radius.shape)))
    )
    assert new.missing == ("t1ce",)
    assert familiarity.ood_score(new.statistics) < 1 < familiarity.ood_score(noise.statistics)
