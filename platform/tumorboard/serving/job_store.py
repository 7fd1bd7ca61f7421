"""What all gateways share: background jobs with their results, and the metrics."""

import json
import math
import secrets
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from tumorboard.inference.fusion import UNFAMILIAR
from tumorboard.serving import limits
from tumorboard.serving.replies import Reply

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_LOST = "The part of the service that held this job has ended. Submit the job again."
_CHECK_DIGITS = 8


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


@dataclass
class _Job:
    content: bytes
    running: bool
    updated: float
    fetched: bool = False


def _checked(text: str) -> str:
    return f"{text}{zlib.crc32(text.encode(errors='replace')):0{_CHECK_DIGITS}x}"


def _lost(name: str) -> bytes:
    return json.dumps({"id": name, "state": "failed", "progress": 0.0, "cause": _LOST}).encode()


class JobStore:
    def __init__(
        self, result_seconds: float = limits.RESULT_SECONDS, silent_seconds: float = math.inf
    ) -> None:
        """A running job with no update for `silent_seconds` has lost its gateway."""
        self._result_seconds, self._silent_seconds = result_seconds, silent_seconds
        self._jobs: dict[str, _Job] = {}
        # Ids start with this and end in a checksum, so that a later store knows one that was lost.
        self._mark = secrets.token_hex(4)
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
        self._jobs = {name: job for name, job in self._jobs.items() if self._current(name)}

    async def metrics(self) -> bytes:
        return generate_latest(self._registry)

    async def open_job(self) -> Reply | None:
        """A new job's state, or None if there is no room for its result."""
        size = sum(len(job.content) for job in self._jobs.values())
        if len(self._jobs) >= limits.MAX_KEPT_JOBS or size >= limits.MAX_KEPT_BYTES:
            return None
        # Whoever has the id has the result, so it cannot be guessed.
        name = _checked(self._mark + secrets.token_urlsafe(24))
        self._keep(state := {"id": name, "state": "running", "progress": 0.0})
        return state

    async def update_job(self, state: Reply) -> bool:
        """False if the job has been deleted or lost, which it then stays."""
        if wanted := bool((job := self._current(state["id"])) and job.running):
            self._keep(state)
        return wanted

    async def job(self, name: str) -> bytes | None:
        if job := self._current(name):
            job.fetched = not job.running
            return job.content
        return _lost(name) if self._was_another_stores(name) else None

    async def delete_job(self, name: str) -> bool:
        return self._jobs.pop(name, None) is not None or self._was_another_stores(name)

    async def awaits_a_fetch(self) -> bool:
        """Whether a job has just ended, and its client has yet to hear so."""
        since = time.monotonic() - limits.SECONDS_TO_FETCH_IN_A_DRAIN
        return any(not job.fetched and job.updated > since for job in self._jobs.values())

    def _keep(self, state: Reply) -> None:
        content, running = json.dumps(state).encode(), state["state"] == "running"
        self._jobs[state["id"]] = _Job(content, running, time.monotonic())

    def _current(self, name: str) -> _Job | None:
        if not (job := self._jobs.get(name)):
            return None
        age = time.monotonic() - job.updated
        if job.running and age >= self._silent_seconds:
            job.content, job.running = _lost(name), False
        return job if age < self._result_seconds else None

    def _was_another_stores(self, name: str) -> bool:
        stem = name[:-_CHECK_DIGITS]
        return bool(stem) and name == _checked(stem) and not name.startswith(self._mark)
