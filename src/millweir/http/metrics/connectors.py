"""The status of connectors and Spark jobs as Prometheus metrics."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from millweir.connectors.jobs import Job, JobState
from millweir.connectors.status import SlotAlert, State, Status
from millweir.http.metrics.exposition import family

_PREFIX = "millweir_connector"
_READINGS = {
    "lag_bytes": ("lag_bytes", "Of PostgreSQL's log that a source has not got past."),
    "lag_seconds": ("lag_seconds", "How long the oldest of that log has waited."),
    "slot_bytes": ("retained_bytes", "Of log that a source's slot holds back."),
    "slot_spare_bytes": ("spare_bytes", "Until PostgreSQL gives the slot up."),
}


def connector_metrics(found: Mapping[str, Status]) -> Iterator[Metric]:
    named = found.items()
    states = (((name, each), status.state is each) for name, status in named for each in State)
    yield family(Gauge, f"{_PREFIX}_state", "1 for its state now.", "connector state", states)
    letters = (([name], each.dead_letters) for name, each in named if each.kind.endswith(" sink"))
    doc = "Records that a sink connector has set aside."
    yield family(Counter, f"{_PREFIX}_dead_letters", doc, "connector", letters)
    alerts = (
        ((name, each), status.slot_alert is each)
        for name, status in named
        if status.slot_alert
        for each in SlotAlert
    )
    doc = "1 for the alert of a source's slot now."
    yield family(Gauge, f"{_PREFIX}_slot_alert", doc, "connector slot", alerts)
    readings = [(name, status.slot) for name, status in named if status.slot]
    for metric, (field, doc) in _READINGS.items():
        rows = (([name], n) for name, each in readings if (n := getattr(each, field)) is not None)
        yield family(Gauge, f"{_PREFIX}_{metric}", doc, "connector", rows)
    ages = (([name], max(time.time() - each.measured, 0)) for name, each in readings)
    doc = "Since a runner last measured the slot."
    yield family(Gauge, f"{_PREFIX}_slot_age_seconds", doc, "connector", ages)


def job_metrics(jobs: list[Job]) -> Iterator[Metric]:
    states = (((job.name, each), job.state is each) for job in jobs for each in JobState)
    # Prometheus has a label of its own that is named `job`.
    yield family(Gauge, "millweir_job_state", "1 for its state now.", "name state", states)
    restarts = (([job.name], job.restarts) for job in jobs)
    yield family(Counter, "millweir_job_restarts", "After failures.", "name", restarts)
