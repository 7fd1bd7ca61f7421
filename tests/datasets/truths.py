from tumorboard.scans import read_scan
from tumorboard.tasks import Segmentation


def truths(found, scheme=None):
    """What a model with this scheme, or with the set's own, learns from each case."""
    task = Segmentation(scheme=scheme or found.mask_scheme)
    cases = [one.case for one in found.cases if task.has_truth(one.case)]
    return [task.truth(case, read_scan(case.source), found) for case in cases]
