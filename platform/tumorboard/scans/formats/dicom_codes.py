"""The coded concept and the colour that go with a label's name."""

import re
from typing import NamedTuple

from highdicom.sr import CodedConcept

Colour = tuple[int, int, int]

_ABNORMAL = ("49755003", "SCT", "Morphologically Abnormal Structure")
_ANATOMY = ("91723000", "SCT", "Anatomical Structure")
_NEOPLASM = ("108369006", "SCT", "Neoplasm")
_TISSUE = ("85756007", "SCT", "Tissue")
_RED, _GREEN, _YELLOW, _BLUE = (230, 60, 50), (60, 180, 90), (250, 210, 50), (60, 130, 230)
_OTHER_COLOURS = ((240, 130, 40), (170, 90, 210), (50, 200, 210), (240, 120, 180), (150, 110, 60))
_KNOWN = (
    (r"non.?enhanc|^netc?$", _ABNORMAL, ("C81175", "NCIt", "Non-Enhancing Lesion"), _RED),
    (r"necro|^ncr$", _ABNORMAL, ("6574001", "SCT", "Necrosis"), None),
    (r"enhancing|^et$", _ABNORMAL, ("C113842", "NCIt", "Enhancing Lesion"), _YELLOW),
    (r"[eœ]d[eè]m|^(ed|snfh)$", _ABNORMAL, ("79654002", "SCT", "Edema"), _GREEN),
    (r"cyst", _ABNORMAL, ("367643001", "SCT", "Cyst"), None),
    (r"cavity", _ABNORMAL, _ABNORMAL, _BLUE),
    (r"tumou?r|neoplas|oma\b|metasta|^(gtv|tc|wt|core)$", _ABNORMAL, _NEOPLASM, None),
    (r"lesion", _ABNORMAL, ("52988006", "SCT", "Lesion"), None),
    (r"hippocamp", _ANATOMY, ("5366008", "SCT", "Hippocampus"), None),
    (r"^liver$", _ANATOMY, ("10200004", "SCT", "Liver"), None),
)


class Coding(NamedTuple):
    category: CodedConcept
    type: CodedConcept
    colour: Colour


def coding_of(name: str, position: int = 0) -> Coding:
    """A name that is not known is coded as tissue, which claims nothing."""
    known = (row[1:] for row in _KNOWN if re.search(row[0], name.lower().replace("_", " ")))
    category, kind, colour = next(known, (_TISSUE, _TISSUE, None))
    colour = colour or _OTHER_COLOURS[position % len(_OTHER_COLOURS)]
    return Coding(CodedConcept(*category), CodedConcept(*kind), colour)
