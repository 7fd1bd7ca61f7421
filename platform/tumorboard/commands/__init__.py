"""One module for each command, with `add_arguments` and `run`. Its docstring is its help.

Heavy imports are inside `run`, so that `--help` answers at once.
"""

COMMANDS = (
    "demo",
    "audit",
    "train",
    "predict",
    "pacs",
    "compare",
    "evaluate",
    "serve",
    "models",
    "export",
    "doctor",
    "cache",
)
