"""Prometheus metrics. Their labels come from the configuration, so no crawl, run or worker adds a series."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Final, Literal, get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from assayline.console.dashboard.health import HealthStatus, health
from assayline.console.dashboard.watch import LAG, LEDGER, WORKERS, View
from assayline.schemas.verdict import ROUTES

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_MOST_REASONS = 200
"""A user's gate may make up any number of codes."""
_OUTCOMES: Final = ("ran", "failed", "skipped")
_AMOUNTS: Final = ("calls", "input_tokens", "cached_tokens", "output_tokens", "cost", "inferred_calls", "inferred_cost")
_BOUNDS: Final = ("estimate", "low", "high")
_FINDING_COUNTS: dict[Literal["records", "hits", "prevalence"], str] = {
    "records": "Records measured",
    "hits": "Hits",
    "prevalence": "Hits per record",
}
_JUDGE_CALLS: dict[Literal["in_flight", "queued", "concurrency", "failed_calls"], str] = {
    "in_flight": "Judge calls under way.",
    "queued": "Judge calls that wait for their turn.",
    "concurrency": "Judge calls that may be under way at once.",
    "failed_calls": "Failed judge calls of the running workers.",
}
Samples = Mapping[str, float | None] | Mapping[tuple[str, str], float | None] | float | None
"""One value, or values by a label or by a tuple of labels."""


def render(view: View) -> bytes:
    return generate_latest(_Metrics(view))


class _Metrics:
    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterable[Metric]:
        """What cannot be read is left out, so that no old figure passes for a new one."""
        view, status = self._view, health(self._view).status
        states = {state: state == status for state in get_args(HealthStatus)}
        yield self._family("health", "1 for the status that /healthz gives.", states, "status")
        if LEDGER not in view.blind:
            yield from self._flow()
            yield from self._findings()
        if view.live and LAG not in view.blind:
            yield self._family("lag_offsets", "Offsets that are still to be decided.", view.lag, "topic")
        if view.live and WORKERS not in view.blind:
            yield from self._workers()

    def _flow(self) -> Iterator[Metric]:
        ledger, family = self._view.ledger, self._family
        totals, spend = ledger["totals"], ledger["spend"]
        yield family("records_total", "Records decided.", totals["records"])
        # Gauges, since a revision moves a record, and Prometheus takes a counter's fall for a restart.
        yield family(
            "route_records", "Records on each route.", {str(route): totals[route] for route in ROUTES}, "route"
        )
        gates = {(gate, str(what)): counts[what] for gate, counts in ledger["gates"].items() for what in _OUTCOMES}
        yield family("gate_records", "Records that a gate ran on, failed or skipped.", gates, "gate", "outcome")
        reasons = dict(islice(ledger["reasons"].items(), _MOST_REASONS))
        yield family("reason_records", "Records with each of the most common reasons.", reasons, "code")
        yield family("bucket_records", "Records in each of the judge's buckets.", ledger["buckets"], "bucket")
        for name in _AMOUNTS:
            paid = {"judge": spend["judge"][name], "target": spend["target"][name]}
            yield family(f"model_{name}_total", f"Model {name.replace('_', ' ')} of decided records.", paid, "model")

    def _findings(self) -> Iterator[Metric]:
        ledger, family = self._view.ledger, self._family
        findings = ledger["findings"].items()
        for name, about in _FINDING_COUNTS.items():
            values = {id: finding[name] for id, finding in findings}
            yield family(f"finding_{name}", f"{about}, in all crawls.", values, "finding")
        masses = {
            (id, str(bound)): mass[bound] for id, finding in findings if (mass := finding["mass"]) for bound in _BOUNDS
        }
        yield family(
            "finding_mass", "Defect mass as a share. Unlabelled hits leave only its bounds.", masses, "finding", "bound"
        )
        failing = {id: finding["assertion"]["holds"] is False for id, finding in findings if finding["assertion"]}
        yield family("finding_assertion_failed", "1 while a finding's assertion fails.", failing, "finding")
        unproven = {
            id: assertion["holds"] is None
            for id, finding in findings
            if (assertion := finding["assertion"]) and assertion["checked"]
        }
        yield family(
            "finding_assertion_unproven", "1 while an assertion is unmeasured or undecided.", unproven, "finding"
        )
        incidents = dict.fromkeys(ledger["findings"], 0)
        for incident in ledger["incidents"]:
            if incident["open"]:
                incidents[incident["finding"]] = incidents.get(incident["finding"], 0) + 1
        yield family("finding_open_incidents", "Incidents that nobody has acknowledged.", incidents, "finding")

    def _workers(self) -> Iterator[Metric]:
        workers, family = self._view.workers.values(), self._family
        yield family("workers", "Running workers.", len(workers))
        yield family("workers_waiting", "Workers that wait for something.", sum(bool(w["waiting"]) for w in workers))
        for name, about in _JUDGE_CALLS.items():
            yield family(f"judge_{name}", about, sum(worker["judge"][name] for worker in workers if worker["judge"]))

    def _family(self, name: str, about: str, samples: Samples, *labels: str) -> Metric:
        """A name that ends in `_total` is a counter's. A figure that cannot be computed has no sample."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"assayline_{name}", about, labels=["pipeline", *labels])
        for key, value in samples.items() if isinstance(samples, Mapping) else [((), samples)]:
            if value is not None:
                family.add_metric([self._view.ledger["name"], *([key] if isinstance(key, str) else key)], value)
        return family
