import numpy as np
import pytest

from tumorboard.errors import ScanError
from tumorboard.scans import COLOUR, GREY, SEQUENCES, Channels, Grid, Scan, sequence_name

NUMBERED = ("0", "1", "2", "3")


def scan_of(channels):
    """Channel i is filled with 10 * (i + 1)."""
    array = np.multiply.outer(10 * np.arange(1, len(channels) + 1), np.ones((2, 3)))
    return Scan("case", array, Grid((2, 3)), channels)


@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        ([GREY] * 9 + [COLOUR], GREY),
        ([GREY] + [COLOUR] * 9, COLOUR),
        ([SEQUENCES] * 3 + [("t1", "t2")], SEQUENCES),
        ([("flair",)] * 2, ("flair",)),
        ([("t1",), ("t1",), ("t2",)], GREY),
    ],
)
def test_what_a_data_set_expects(scans, expected):
    channels = Channels.of(iter(scans))
    assert channels.names == expected
    assert Channels.model_validate_json(channels.model_dump_json()) == channels


@pytest.mark.parametrize(
    ("trained_on", "given", "expected"),
    [
        (("t1", "flair"), ("flair", "t2", "t1"), [30, 10]),
        (GREY, COLOUR, [18.15]),
        (COLOUR, GREY, [10, 10, 10]),
        (GREY, ("flair",), [10]),
        (("flair",), GREY, [10]),
        (("flair",), SEQUENCES, [40]),
        (NUMBERED, NUMBERED, [10, 20, 30, 40]),
    ],
)
def test_binding(trained_on, given, expected):
    bound = Channels.of([trained_on]).bind(scan_of(given))
    assert bound.shape == (len(expected), 2, 3)
    np.testing.assert_allclose(bound[:, 0, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("trained_on", "given", "cause"),
    [
        (("t1", "t1ce"), ("t2", "flair"), "lacks t1, t1ce"),
        (SEQUENCES, NUMBERED, "have no names"),
        (("flair",), ("t2",), "lacks flair"),
        (NUMBERED, SEQUENCES, "only by position"),
        (("0", "1"), NUMBERED, "only by position"),
        (GREY, SEQUENCES, "takes one image"),
    ],
)
def test_a_guess_is_refused(trained_on, given, cause):
    channels = Channels.of([trained_on])
    with pytest.raises(ScanError, match=f"^case: .*{cause}"):
        channels.check("case", given)
    with pytest.raises(ScanError, match=f"^case: .*{cause}"):
        channels.bind(scan_of(given))


def test_a_missing_sequence_is_zeros_unless_the_model_needs_them_all():
    channels, scan = Channels.of([SEQUENCES]), scan_of(("flair", "t1"))
    bound = dict(zip(channels.names, channels.bind(scan), strict=True))
    assert not bound["t1ce"].any() and not bound["t2"].any()
    np.testing.assert_array_equal([bound["flair"], bound["t1"]], scan.array)
    with pytest.raises(ScanError, match="lacks t1ce, t2"):
        Channels(names=SEQUENCES).bind(scan)


def test_a_sequence_that_a_good_share_of_cases_have_is_learned():
    cases = [("t1", "flair")] * 6 + [("t1", "flair", "t2")] * 3 + [("t1", "t1ce")]
    assert Channels.of(cases).names == ("t1", "flair", "t2")


def test_sequence_names():
    spellings = ["T1w", "t1n", "T1Gd", "T1C+", "t2w", "t2f", "T2-FLAIR", "seg"]
    expected = ["t1", "t1", "t1ce", "t1ce", "t2", "flair", "flair", None]
    assert [sequence_name(text) for text in spellings] == expected
