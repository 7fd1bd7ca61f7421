"""A training run, from a folder of scans to a published bundle."""

from tumorboard.pipeline.cross_validation import train_with_cross_validation
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.audit import audit_and_split
from tumorboard.pipeline.stages.cache import cache_cases
from tumorboard.pipeline.stages.ensemble import fit_ensembles
from tumorboard.pipeline.stages.export import export_bundle
from tumorboard.pipeline.stages.members import train_members
from tumorboard.pipeline.stages.plan import plan_run
from tumorboard.pipeline.stages.publish import Trained, publish
from tumorboard.pipeline.stages.test import score_test_part


def train(run: Run) -> Trained:
    data = audit_and_split(run)
    if run.job.cross_validate:
        return train_with_cross_validation(run, data, run.job.cross_validate)
    plan = plan_run(run, data)
    cached = cache_cases(run, plan)
    (members,) = train_members(run, [cached])
    ensembles = fit_ensembles(run, members)
    draft = export_bundle(run, ensembles)
    scores = score_test_part(run, draft)
    return publish(run, draft, scores)
