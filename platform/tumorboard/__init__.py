"""Train, weigh, route and serve a panel of brain-MRI models. For research, not a medical device."""

import os

# These libraries read their switches on import, and report to their makers unless told not to.
for _switch, _value in {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}.items():
    os.environ.setdefault(_switch, _value)

from tumorboard.api import audit, compare, evaluate, export_model, load, plan, train  # noqa: E402
from tumorboard.errors import TumorboardError  # noqa: E402

__all__ = [
    "TumorboardError",
    "audit",
    "compare",
    "evaluate",
    "export_model",
    "load",
    "plan",
    "train",
]
