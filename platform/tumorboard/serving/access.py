"""Who may reach the service."""

import ipaddress
import os

from tumorboard.errors import TumorboardError
from tumorboard.serving.routes import key_digest

API_KEY_VARIABLE = "TUMORBOARD_API_KEY"


def api_key() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


def key_for(host: str | None) -> bytes | None:
    """The API key's digest. Only a service on loopback may go without."""
    if key := api_key():
        return key_digest(key)
    try:
        if host == "localhost" or ipaddress.ip_address(host or "").is_loopback:
            return None
    except ValueError:
        pass
    raise TumorboardError(
        f"Serving on {host} lets others reach the model. Set {API_KEY_VARIABLE} to a secret that "
        "they must send, or serve on 127.0.0.1."
    )
