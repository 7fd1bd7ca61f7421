"""What the words of a DICOM series description say about its MR sequence."""

import re

from tumorboard.scans.sequences import OTHER, sequence_name

_LONGEST = 256  # four times what the standard allows


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(alternatives.split())})(?![a-z])")


# Philips puts a letter or two in front of a series that was processed on the scanner.
_T1 = _words(r"(?:[sevd]{1,2}|ce)?t1(?!\d)(?:w|wi|n|w?(?:ce?|gd|gad|km|post|pre)|t?se|[tf]fe|fs)?")
_T1_PULSES = _words(r"mp\s?rage f?spgr bravo")
_T2 = _words(r"[sevd]{0,2}t2(?!\d)(?:w|wi|t?se|fse|fs)?")
_FLAIR = re.compile(r"flair|da(rk)? ?fl(uid)?\b|\bt2f\b")
_NEVER = _words(
    r"t2w?\s?(?:\*|star) swip? swan h(?:a?em[oe]?) medic dwi dti diff[a-z]* adc trace perf[a-z]* "
    r"dsc dce asl bold fmri tof mr[av] angio[a-z]* m(?:in)?ip sub(?:tr[a-z]*)? (?:t[12])?maps? "
    r"mapping ciss fiesta trufi stir"
)
_GRADIENT_ECHO = _words(r"gre? b?ffe fl[23]d flash mpgr merge epi ep2d")

_NOT = r"(?:no|non|wo|w/o|without|ohne|sans|sin|senza|sem|zonder)"
_AGENT = (
    r"(?:ce?|gd|gad[a-z]*|km|cm|mdc|[ck]ontrast[a-z]*|inj[a-z]*|enhanced|dotarem|magnevist"
    r"|(?:multi|pro)hance|omniscan|clariscan)"
)
_BESIDE_THE_POINT = _words(
    r"(?:pre|post)\s*(?:op[a-z]*|surg[a-z]*|treat[a-z]*|therapy|tx|rt|rad[a-z]*|biopsy|resection"
    rf"|chemo[a-z]*|proc[a-z]*|fossa|sat|scan) {_NOT}\s*(?:fs|fat[a-z]*|sat|mtc?|fc|angle|gap) "
    r"c\s?spine \d+\s?cm"
)
_WITHOUT = _words(rf"(?:{_NOT}|pre|vor|avant)\s*{_AGENT}? nati[vf][eo]? unenhanced t1n t1w?pre")
_WITH = _words(rf"(?:t1w?|post)?{_AGENT} (?:t1w?)?post cet1w? w(?=\s*(?:/|and|&)?\s*w/?o)")


def _plain(description: str) -> str:
    text = re.sub(r"\s-c\b|\bc-(?!\w)", " without ", description[:_LONGEST].lower())
    return re.sub(r"[_.-]", " ", text)


def weighting_in(description: str) -> str | None:
    """`t1`, `t2`, `flair` or `OTHER`; None if the words do not say."""
    if name := sequence_name(description):
        return name.removesuffix("ce")
    text = _plain(description)
    if _NEVER.search(text):
        return OTHER
    if _T1.search(text) or _T1_PULSES.search(text):
        return "t1"
    if _FLAIR.search(text):
        return "flair"
    if _GRADIENT_ECHO.search(text):
        return OTHER
    return "t2" if _T2.search(text) else None


def contrast_in(description: str) -> bool | None:
    """None if the words do not say, or say both, as a protocol's "pre and post" does."""
    if sequence_name(_plain(description)) == "t1ce":
        return True
    text = _BESIDE_THE_POINT.sub(" ", _plain(description))
    without = bool(_WITHOUT.search(text))
    # The "contrast" of "without contrast" does not count.
    with_ = any(
        not any(no.start() <= yes.start() < no.end() for no in _WITHOUT.finditer(text))
        for yes in _WITH.finditer(text)
    )
    return with_ if with_ != without else None
