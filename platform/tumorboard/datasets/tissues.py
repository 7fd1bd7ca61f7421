"""The parts of a brain tumour, however a data set spells them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

Tissue = Literal["enhancing", "cyst", "non_enhancing_core", "resection_cavity", "oedema"]

_PART = "(tumour|tissue|core|region|component|lesion|portion)*"
# Innermost first: each name's pattern, and the tissue that is left when inner ones are taken out.
_NAMES: dict[str, tuple[str, Tissue]] = {
    "enhancing": (rf"et|(gd|contrast)?enhancing{_PART}", "enhancing"),
    "cyst": (rf"cc|cyst(ic)?{_PART}", "cyst"),
    "necrosis": (rf"ncr|necrosis|necrotic{_PART}", "non_enhancing_core"),
    "non_enhancing_core": (
        rf"netc?|ncrnet|(necrotic(and)?)?nonenhancing{_PART}",
        "non_enhancing_core",
    ),
    "tumour_core": (r"tc|(tumour)?core", "non_enhancing_core"),
    "resection_cavity": (r"rc|(resection|surgical)cavity", "resection_cavity"),
    "oedema": (r"ed|snfh|(peritumou?ral)?oedema", "oedema"),
    "whole_tumour": (r"wt|wholetumour", "oedema"),
}


def name_key(name: str) -> str:
    """The same for `Edema`, `oedema` and `ED`, and for `Tumor bed` and `tumour_bed`."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("œ", "oe")
    plain = re.sub(r"[\W_]", "", re.sub("o?edema", "oedema", plain.replace("tumor", "tumour")))
    return next((key for key, (form, _) in _NAMES.items() if re.fullmatch(form, plain)), plain)


def innermost_tissue(names: Iterable[str]) -> Tissue | None:
    """The tissue of a voxel that lies in regions of these names."""
    keys = set(map(name_key, names))
    return next((tissue for key, (_, tissue) in _NAMES.items() if key in keys), None)
