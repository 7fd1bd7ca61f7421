"""List a store's versions, or change which one is current."""

from argparse import ArgumentParser, Namespace

from tumorboard.errors import TumorboardError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["list", "promote", "rollback"])
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("version", nargs="?", metavar="VERSION", help="the one to promote")


def run(arguments: Namespace) -> None:
    from tumorboard.bundles.store import open_store
    from tumorboard.reports.scores_text import print_versions
    from tumorboard.reports.screen import Screen

    store = open_store(arguments.store)
    if (arguments.action == "promote") != (arguments.version is not None):
        raise TumorboardError("Give a VERSION with `models promote`, and only with that.")
    if arguments.action == "list":
        print_versions(Screen(), store)
    else:
        bundle = store.promote(arguments.version) if arguments.version else store.rollback()
        print(f"{bundle.manifest.version} is now current.")
