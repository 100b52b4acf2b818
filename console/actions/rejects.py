"""What was rejected and why, for the producer who can mend it, and sending it through again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple, TypedDict

from assayline.agents.deciding import deciding_hash
from assayline.console.actions.located import located, refuse_unknown
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import ScanReader, holds_scan, refuse_scan, standing
from assayline.console.actions.where import Where, in_parts
from assayline.ledger.crawls.counts import crawl_order
from assayline.ledger.report import flow
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.envelope import Output
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Parser
from assayline.schemas.revision import Revision
from assayline.schemas.verdict import ROUTES, Route, VerdictDict
from assayline.streams.locations import Only

_EXCERPT = 300


def excerpt(results: Results, output: Output) -> str:
    with suppress(BadRecord):
        example = results.record(output).example
        asked = [turn.text for turn in example.turns if turn.role == "user"]
        # Many conversations open alike, so the last request tells them apart best.
        if text := (asked[-1] if asked else example.document or example.response):
            return text[:_EXCERPT]
    return output.raw[:_EXCERPT].decode(errors="replace")


class RejectFilter(NamedTuple):
    """Which records. A part that is empty leaves none out."""

    runs: Sequence[str] = ()
    reasons: Sequence[str] = ()
    """Codes. A stage's name, such as `validity`, stands for all of its codes."""
    ids: Sequence[str] = ()
    where: str | None = None
    crawls: Sequence[str] = ()

    def among(self, results: Results, routes: Sequence[Route]) -> Iterator[Output]:
        config = results.config
        only = Only(self.runs, self.crawls)
        condition = Where(self.where, Parser(config.format, config.fields), config.columns, only)
        found = standing(results, routes) if holds_scan(results) else located(results, routes, only)
        return condition.filter(output for output in found if self._holds(output.verdict))

    def _holds(self, verdict: VerdictDict) -> bool:
        stages = tuple(f"{code.rstrip('.*')}." for code in self.reasons)
        return (not self.ids or verdict["id"] in self.ids or verdict["uid"] in self.ids) and (
            not stages or any(f"{reason['code']}.".startswith(stages) for reason in verdict["reasons"])
        )


def _refuse_unknown_stages(results: Results, reasons: Sequence[str]) -> None:
    """A gate that is no longer configured is known if it ever gave a reason."""
    gates = results.config.gates
    known = gates.stages() | {gate.name for gate in gates.custom}
    if unknown := {code.rstrip(".*").partition(".")[0] for code in reasons} - known:
        known |= {code.partition(".")[0] for code in flow.reasons_ever(results.cells().read(["totals"])[0])}
    if unknown := unknown - known:
        raise UserError(f"no reason code starts with {min(unknown)!r}; they start with {', '.join(sorted(known))}")


def _refuse_unknown_ids(results: Results, choice: RejectFilter) -> None:
    unmet = set(choice.ids)
    for route in sorted(ROUTES, key=lambda route: route == "accepted") if unmet else ():
        for output in located(results, [route], Only(choice.runs, choice.crawls)):
            unmet -= {output.verdict["id"], output.verdict["uid"]}
            if not unmet:
                return
    if unmet:
        among = " in the chosen runs and crawls" if choice.runs or choice.crawls else ""
        raise UserError(f"no record{among} has the id or uid {min(unmet)!r}")


class RejectExample(TypedDict):
    id: str
    uid: str
    source: str
    message: str
    excerpt: str


class ReasonRejects(TypedDict):
    count: int
    examples: list[RejectExample]


class PassRate(TypedDict):
    ran: int
    failed: int
    pass_rate: float | None


class RunRejects(TypedDict):
    """One producer's run: its records on each route, how each gate went, and its rejects by reason code."""

    records: int
    accepted: int
    quarantine: int
    nonunanimous: int
    gates: dict[str, PassRate]
    reasons: dict[str, ReasonRejects]


class QuarantineReport(TypedDict):
    reasons: dict[str, int]
    """How many records have each reason code, the commonest first."""
    runs: dict[str, RunRejects]


def quarantine_report(
    results: Results, runs: Sequence[str], reasons: Sequence[str], examples: int, crawls: Sequence[str] = ()
) -> QuarantineReport:
    """With `crawls`, the reasons are those in them. A run's totals and gates are always of the whole run."""
    _refuse_unknown_stages(results, reasons)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shown: defaultdict[tuple[str, str], list[RejectExample]] = defaultdict(list)
    unmet = set(crawls)
    for output in RejectFilter(runs, reasons, crawls=crawls).among(results, ["quarantine"]):
        verdict = output.verdict
        unmet.discard(verdict["crawl"])
        for code, message in {reason["code"]: reason["message"] for reason in verdict["reasons"]}.items():
            counts[verdict["run_id"]][code] += 1
            if len(these := shown[verdict["run_id"], code]) < examples:
                these.append(
                    RejectExample(
                        id=verdict["id"],
                        uid=verdict["uid"],
                        source=verdict["source"],
                        message=message,
                        excerpt=excerpt(results, output),
                    )
                )
    if any(absent := Only(set(runs) - set(counts), unmet)):
        refuse_unknown(results, absent, ScanReader(results) if holds_scan(results) else None)
    cells, by_run = results.cells(), dict[str, RunRejects]()
    names = sorted(counts if crawls else set(runs) or cells.read(["runs"])[0], key=crawl_order)
    for run, row in zip(names, cells.read([f"run:{run}" for run in names]), strict=True):
        if row:
            account = flow.run(row)
            by_run[run] = {
                "records": account["records"],
                "accepted": account["accepted"],
                "quarantine": account["quarantine"],
                "nonunanimous": account["nonunanimous"],
                "gates": {gate: _pass_rate(cells["ran"], cells["failed"]) for gate, cells in account["gates"].items()},
                "reasons": {
                    code: {"count": count, "examples": shown[run, code]} for code, count in counts[run].most_common()
                },
            }
    total = sum(counts.values(), Counter[str]())
    return {"reasons": dict(total.most_common()), "runs": by_run}


def _pass_rate(ran: int, failed: int) -> PassRate:
    return {"ran": ran, "failed": failed, "pass_rate": (ran - failed) / ran if ran else None}


def shared_text(results: Results) -> list[str]:
    """The text that the records rejected for novelty have in common, which is most often a template."""
    from assayline.agents.gates.novelty.gate import compared_text
    from assayline.agents.gates.novelty.templates import shared_text

    rejected = islice(RejectFilter(reasons=["novelty"]).among(results, ["quarantine"]), 5000)
    ignored = results.config.gates.novelty.ignore if results.config.gates.novelty else ()
    shared = shared_text([compared_text(results.record(output)) for output in rejected])
    return [text for text in shared if text not in ignored]


def replays(
    results: Results, route: Route | None, choice: RejectFilter, *, rejudge: bool, again: bool
) -> Iterator[tuple[Output, Revision]]:
    """Refuses at once, before any gate is started."""
    refuse_scan(results, "replay", "After a fix, scan again")
    if other := results.other_config:
        raise UserError(
            f"{other} is not known to be the configuration that these results were made with. "
            "Name the one to replay under with -c"
        )
    if rejudge and not results.config.judge:
        raise UserError("--rejudge needs a judge in the configuration")
    refuse_unknown(results, Only(choice.runs, choice.crawls))
    _refuse_unknown_stages(results, choice.reasons)
    _refuse_unknown_ids(results, choice)
    return _replays(results, route, choice, rejudge, again)


def _replays(
    results: Results, route: Route | None, choice: RejectFilter, rejudge: bool, again: bool
) -> Iterator[tuple[Output, Revision]]:
    routes: list[Route] = [route] if route else ["quarantine", "nonunanimous"] if rejudge else ["quarantine"]
    by: Literal["replay", "rejudge"] = "rejudge" if rejudge else "replay"
    deciding = deciding_hash(results.config)
    selectors = Selectors(load_findings(results.config), results.config.columns)
    chosen = (output for output in choice.among(results, routes) if output.parsed and not output.verdict.get("person"))
    for part in in_parts(chosen):
        # The same replay under the same configuration and findings is a repeat of the command, not a new try.
        tried = [
            output
            for output in part
            if output.verdict.get("revised_by") in (by, "rejudge")
            and output.verdict["config"] == deciding
            and not again
        ]
        marks = selectors.mark([results.record(output) for output in tried]) if tried else []
        repeats = {
            output.verdict["uid"]
            for output, marked in zip(tried, marks, strict=True)
            if _held_by(output.verdict) <= set(marked.quarantining)
        }
        yield from (
            (output, Revision(by=by, previous=output.verdict))
            for output in part
            if output.verdict["uid"] not in repeats
        )


def _held_by(verdict: VerdictDict) -> set[str]:
    """The findings that quarantined the record."""
    codes = (reason["code"].partition(".") for reason in verdict["reasons"])
    return {name for stage, _, name in codes if stage == "finding"}
