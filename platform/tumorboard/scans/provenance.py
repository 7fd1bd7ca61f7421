"""Where a set of DICOM results came from, which decides their UIDs."""

import secrets
import uuid
from dataclasses import dataclass, field

MANUFACTURER = "Tumorboard"


@dataclass(frozen=True)
class Provenance:
    """By default, that of a mask that no model is known to have made."""

    model: str = ""
    """Its version."""
    inputs: str = field(default_factory=secrets.token_hex)
    """A digest of the images."""
    content: str = ""
    """A digest of the answer."""
    needs_review: bool = False

    def series_uid(self, kind: str) -> str:
        """The same whenever this model answers for these images, so a PACS can be asked for it."""
        return uid_of(self.model, self.inputs, kind)

    def uid(self, name: str) -> str:
        return uid_of(self.model, self.inputs, self.content, name)


def uid_of(*facts: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ascii((MANUFACTURER, *facts))).int}"
