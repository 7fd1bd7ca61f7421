"""The review flags and the expected Dice, in words and as a plot."""

from collections.abc import Iterator

from tumorboard.inference.outcomes import Scored
from tumorboard.inference.review import ReviewScores, expectations
from tumorboard.tasks.exhibits import Plot, Series


def review_sentences(scores: ReviewScores) -> Iterator[str]:
    failure = scores.failure
    if scores.failures:
        yield (
            f"{scores.failures} of {scores.scans} scans had {failure}. Of those, "
            f"{_share(scores.failures_flagged, scores.failures)} went to review; more is better."
        )
    else:
        yield f"No scan had {failure}."
    yield f"Of all scans, {_share(scores.flagged, scores.scans)} went to review; fewer is better."
    if scores.expected_dice_error is not None:
        error = scores.expected_dice_error
        text = f"On average, the expected Dice missed the true one by {error:.3f}"
        if (correlation := scores.expected_dice_correlation) is not None:
            text += f", and their correlation is {correlation:.2f}, where 1 is best and 0 is none"
        yield f"{text}."


def expected_dice_plot(scored: Scored) -> Plot | None:
    expected, true, flagged = expectations(scored)
    series = [
        Series(expected[flagged == value], true[flagged == value], name)
        for value, name in ((0, "not flagged"), (1, "flagged for review"))
    ]
    caption = (
        "A point for each scan in which either mask marks something. The model gives the expected "
        "Dice without seeing the truth. Points below the line are worse than it expected."
    )
    axes = "expected Dice", "true Dice"
    plot = Plot("Expected and true Dice", *axes, series, caption, points=True, diagonal=True)
    return plot if len(true) else None


def _share(part: int, whole: int) -> str:
    return f"{part} ({part / whole:.0%})"
