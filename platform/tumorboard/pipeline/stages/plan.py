"""Planning for the cluster at hand."""

import math

from tumorboard.keys import key_of
from tumorboard.pipeline.nodes import worker_speed
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.audit import AuditedData
from tumorboard.planning.budget import DEFAULT_SECONDS
from tumorboard.planning.hardware import Speed
from tumorboard.planning.plan import Plan, make_plan


def plan_run(run: Run, data: AuditedData, plans_in_all: int = 1) -> Plan:
    hardware, limit = run.hardware, run.budget.seconds
    with run.stage("planning"):
        # Remembered, so that a resumed run comes to the same plan.
        occasion = key_of(data.audit.fingerprint, hardware, limit)
        speed = Speed(*run.workspace.remembered(occasion, lambda: worker_speed(hardware)))
        seconds = (DEFAULT_SECONDS if math.isinf(limit) else limit) / plans_in_all
        return make_plan(run.job, data.audit, data.split, hardware, speed, seconds, run.base)
