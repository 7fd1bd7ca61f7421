"""Show or clear this machine's cache of scans and bundles."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")


def run(arguments: Namespace) -> None:
    from tumorboard.folders import cache_folder, cache_limit, trim_cache

    left = trim_cache(0 if arguments.action == "clear" else None)
    if arguments.action == "clear":
        print(
            f"Cleared {cache_folder()}."
            + f" {left / 1e6:.0f} MB are in use, and stay." * bool(left)
        )
    else:
        print(f"{cache_folder()} holds {left / 1e9:.2f} GB of at most {cache_limit() / 1e9:g}.")
