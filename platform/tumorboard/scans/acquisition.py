"""Which MR sequence a DICOM series holds, from its acquisition tags and its description."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tumorboard.errors import ScanError
from tumorboard.scans.sequences import OTHER, SEQUENCES, sequence_name
from tumorboard.scans.series_descriptions import contrast_in, weighting_in

if TYPE_CHECKING:
    from pydicom import Dataset

Overrides = Mapping[str, str]
"""From a series' description, number or UID to its sequence, or to "none"."""

ACQUISITION_TAGS = [
    "ImageType", "ScanningSequence", "EchoTime", "RepetitionTime", "InversionTime",
    "DiffusionBValue", "ContrastBolusAgent", "ContrastBolusAgentSequence", "ContrastBolusVolume",
    "EchoPulseSequence", "EchoPlanarPulseSequence", "AcquisitionContrast",
    "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
]  # fmt: skip
_OTHER_IMAGE_TYPES = {
    "DIFFUSION", "ADC", "PERFUSION", "ASL", "P", "PHASE", "SWI", "MIP", "MNIP", "MIN IP", "SUB",
    "SUBTRACTION", "PROJECTION IMAGE", "T1 MAP", "T2 MAP", "T2_STAR", "TOF", "STIR",
}  # fmt: skip
_CONTRASTS = {"T1": "t1", "T2": "t2", "FLUID_ATTENUATED": "flair"}
_NO_AGENT = re.compile(r"(no|non|none|n|na|nil|without|ohne|keine?|sans)\b.*|[\W0]*", re.IGNORECASE)


@dataclass(frozen=True)
class Acquisition:
    """Times are in milliseconds, and 0 where the tags do not say."""

    echo: float = 0
    repetition: float = 0
    inversion: float = 0
    techniques: frozenset[str] = frozenset()
    """As in ScanningSequence: SE, GR, IR and EP."""
    kinds: frozenset[str] = frozenset()
    """The values of ImageType and AcquisitionContrast."""
    contrast_given: bool = False

    @classmethod
    def of(cls, tags: "Dataset") -> Self:
        """A malformed tag says nothing."""
        holders = [tags]
        for kind in ("Shared", "PerFrame"):
            for groups in (tags.get(f"{kind}FunctionalGroupsSequence") or ())[:1]:
                for name in ("MREcho", "MRTimingAndRelatedParameters", "MRModifier"):
                    holders += groups.get(f"{name}Sequence") or ()

        def values(*keywords: str) -> list[Any]:
            found = []
            for holder in holders:
                for keyword in keywords:
                    with suppress(ValueError, TypeError):
                        if keyword in holder and (element := holder[keyword]).VM:
                            found += list(element.value) if element.VM > 1 else [element.value]
            return found

        def number(*keywords: str) -> float:
            return next((float(n) for n in values(*keywords) if isinstance(n, float)), 0)

        techniques = set(values("ScanningSequence"))
        techniques |= {"GR" if one == "GRADIENT" else "SE" for one in values("EchoPulseSequence")}
        techniques |= {"EP"} if "YES" in values("EchoPlanarPulseSequence") else set()
        kinds = set(values("ImageType", "AcquisitionContrast"))
        kinds |= {"DIFFUSION"} if number("DiffusionBValue") > 0 else set()
        agents = [str(one).strip() for one in values("ContrastBolusAgent")]
        return cls(
            number("EchoTime", "EffectiveEchoTime"),
            number("RepetitionTime"),
            number("InversionTime", "InversionTimes"),
            frozenset(techniques),
            frozenset(kinds),
            not all(map(_NO_AGENT.fullmatch, agents))
            or bool(tags.get("ContrastBolusAgentSequence"))
            or number("ContrastBolusVolume") > 0,
        )

    @classmethod
    def of_sidecar(cls, fields: Mapping[str, Any]) -> Self:
        """From the JSON file beside a converted series, whose times are in seconds."""

        def milliseconds(key: str) -> float:
            value = fields.get(key)
            return 1000 * value if isinstance(value, int | float) else 0

        kinds = fields.get("ImageType")
        agents = (str(fields.get(f"ContrastBolus{key}") or "") for key in ("Agent", "Ingredient"))
        return cls(
            milliseconds("EchoTime"),
            milliseconds("RepetitionTime"),
            milliseconds("InversionTime"),
            frozenset(re.findall(r"[A-Z]+", str(fields.get("ScanningSequence") or ""))),
            frozenset(map(str, kinds if isinstance(kinds, list) else ())),
            not all(map(_NO_AGENT.fullmatch, agents)),
        )

    def weighting(self) -> str | None:
        """Like `weighting_in`. Only timings that leave no doubt count."""
        echo, repetition, inversion = self.echo, self.repetition, self.inversion
        if self.kinds & _OTHER_IMAGE_TYPES or self.techniques & {"EP", "SE"} == {"EP"}:
            return OTHER
        if self.techniques & {"GR", "SE"} == {"GR"}:
            if echo >= 15:
                return OTHER  # T2*
        elif echo >= 60 and repetition >= 1500:
            if inversion >= 1400:
                return "flair"
            return OTHER if inversion >= 80 else "t2"  # STIR, or white matter nulled
        elif 0 < echo <= 30 and 250 <= repetition <= 900 and not inversion:
            return "t1"
        elif 0 < echo <= 40 and repetition >= 1800 and self.techniques == {"SE"} and not inversion:
            return "pd"
        if 0 < echo <= 30 and 400 <= inversion < 1400:
            return "t1"
        return next((_CONTRASTS[kind] for kind in sorted(self.kinds & _CONTRASTS.keys())), None)


def sequence_of(description: str, acquisition: Acquisition) -> str | None:
    """The scanner writes the tags and a person the words, so the tags decide the weighting."""
    said, measured = weighting_in(description), acquisition.weighting()
    # An inversion time is often left out. Without it FLAIR looks like T2, and T1 FLAIR like PD.
    if said == OTHER or not measured or (said, measured) in (("flair", "t2"), ("t1", "pd")):
        measured = said
    if measured != "t1":
        return OTHER if measured == "pd" else measured
    # Scanners may write the agent into every series of a study, so here the words come first.
    enhanced = contrast_in(description)
    return "t1ce" if (acquisition.contrast_given if enhanced is None else enhanced) else "t1"


def parse_overrides(texts: Iterable[str]) -> dict[str, str]:
    """From texts such as "AX T1 POST=t1" and "7=none"."""
    overrides = {series: name for series, _, name in (text.rpartition("=") for text in texts)}
    checked_overrides(overrides)
    return overrides


def checked_overrides(overrides: Overrides) -> dict[str, str]:
    """With the series in lower case, and the sequences by their usual names."""
    checked = {}
    for series, name in overrides.items():
        sequence, key = sequence_name(str(name)), str(series).strip().casefold()
        if not key or not (sequence or str(name).strip().lower() == "none"):
            raise ScanError(
                f"'{series}={name}' does not give a series its sequence. Write a series' "
                f"description or number, then '=', then {', '.join(SEQUENCES)} or none."
            )
        checked[key] = sequence or OTHER
    return checked
