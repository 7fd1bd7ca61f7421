"""What all gateways share: background jobs with their results, and the metrics."""

import json
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from tumorboard.inference.fusion import UNFAMILIAR
from tumorboard.serving.limits import MAX_KEPT_BYTES, MAX_KEPT_JOBS, RESULT_SECONDS
from tumorboard.serving.replies import Reply

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Scanned(NamedTuple):
    version: str
    members: tuple[str, ...]
    spared: bool
    needs_review: bool
    unfamiliar: bool

    @classmethod
    def of(cls, reply: Reply, members_in_all: int) -> "Scanned":
        members, reasons = tuple(reply["members"]), reply["review_reasons"]
        spared = len(members) < members_in_all
        return cls(reply["version"], members, spared, bool(reasons), UNFAMILIAR in reasons)


class Served(NamedTuple):
    route: str
    status: int
    seconds: float


class JobStore:
    def __init__(self, result_seconds: float = RESULT_SECONDS) -> None:
        self._result_seconds = result_seconds
        self._jobs: dict[str, tuple[float, bytes]] = {}
        self._registry = registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "tumorboard", "registry": registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **common)
        self._seconds = Histogram(
            "request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, **common
        )
        self._scans = Counter("scans", "Scans answered.", ["version", "members"], **common)
        self._runs = Counter("member_runs", "Scans that each member ran on.", ["member"], **common)
        self._reviews = Counter("review_scans", "Scans that need review.", **common)
        self._unfamiliar = Counter("unfamiliar_scans", "Scans unlike those trained on.", **common)
        self._share = Gauge("unfamiliar_share", "Of all scans since the start.", **common)
        self._totals = [0, 0]

    async def record(self, events: Iterable[Scanned | Served]) -> None:
        for event in events:
            if isinstance(event, Served):
                self._requests.labels(event.route, event.status).inc()
                self._seconds.labels(event.route).observe(event.seconds)
                continue
            self._scans.labels(event.version, "some" if event.spared else "all").inc()
            for member in event.members:
                self._runs.labels(member).inc()
            self._reviews.inc(event.needs_review)
            self._unfamiliar.inc(event.unfamiliar)
            self._totals = [self._totals[0] + event.unfamiliar, self._totals[1] + 1]
            self._share.set(self._totals[0] / self._totals[1])
        now = time.monotonic()
        self._jobs = {name: job for name, job in self._jobs.items() if job[0] > now}

    async def metrics(self) -> bytes:
        return generate_latest(self._registry)

    async def open_job(self, state: Reply) -> bool:
        """False if there is no room for its result."""
        size = sum(len(content) for _, content in self._jobs.values())
        if room := len(self._jobs) < MAX_KEPT_JOBS and size < MAX_KEPT_BYTES:
            self._jobs[state["id"]] = (0, b"")
            await self.update_job(state)
        return room

    async def update_job(self, state: Reply) -> None:
        """A job that has been deleted stays so."""
        if state["id"] in self._jobs:
            expiry = time.monotonic() + self._result_seconds
            self._jobs[state["id"]] = (expiry, json.dumps(state).encode())

    async def job(self, name: str) -> bytes | None:
        expiry, content = self._jobs.get(name, (0, b""))
        return content if expiry > time.monotonic() else None

    async def delete_job(self, name: str) -> bool:
        return self._jobs.pop(name, None) is not None
