"""Check the devices, the cache, pretrained weights, a store and Ray."""

from argparse import ArgumentParser, Namespace

from tumorboard.errors import TumorboardError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--store", help="a store to check too")


def run(arguments: Namespace) -> None:
    from tumorboard.doctor import run_checks

    failed = []
    for name, passed, finding in run_checks(arguments.store):
        print(f"{'ok' if passed else 'FAILED':7}{name:9}{finding}", flush=True)
        failed += [name] * (not passed)
    if failed:
        raise TumorboardError(f"These checks failed: {', '.join(failed)}.")
