"""Routes records again from their stored votes, or from a person's label. No judge is called."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from assayline.agents.judge.review.sheets import Labels, item_of
from assayline.agents.judge.votes import Rule, bucket_of, counted, route_of
from assayline.schemas.envelope import Output
from assayline.schemas.errors import UserError
from assayline.schemas.revision import Revision, Ruling
from assayline.schemas.verdict import Decision, Json, JudgeDict, Route, VerdictDict

RevisionRequest = tuple[Output, Revision]


@dataclass(slots=True)
class Revote:
    """Counts as it goes. A move to `accepted` is a request: the record must still be new to its suite."""

    rule: Rule
    """The rule to route by."""
    judged: int = 0
    """How many records it has been applied to."""
    moves: Counter[tuple[Route, Route]] = field(default_factory=Counter)
    """How many records move, by their old and new route."""

    def __post_init__(self) -> None:
        if self.rule.min_flags is not None and self.rule.min_flags <= self.rule.max_flags:
            raise UserError("--min-flags must be above --max-flags, or a record would take both routes")

    def check_judges(self, outputs: Iterable[Output]) -> None:
        """A misspelt name would count no vote at all."""
        missing, seen = set(self.rule.judges), set()
        for output in outputs if missing else ():
            if (judge := output.verdict["judge"]) and judge["bucket"]:
                seen |= {vote["judge"] for vote in counted(judge)}
                if missing <= seen:
                    return
        if missing:
            known = ", ".join(sorted(seen)) or "none"
            raise UserError(f"no judge called {min(missing - seen)!r} has voted; the judges are: {known}")

    def requests(self, outputs: Iterable[Output]) -> Iterator[RevisionRequest]:
        for output in outputs:
            verdict, before = output.verdict, output.verdict["judge"]
            if not before or not _rests_on_votes(verdict) or before.get("settled"):
                continue
            if self.rule.judges and not any(vote["judge"] in self.rule.judges for vote in counted(before)):
                continue
            self.judged += 1
            after = before.copy()
            after.pop("rule", None)
            if stored := self.rule.stored():
                after["rule"] = stored
            route, reasons = route_of(after)
            # Against the votes' last route, which a duplicate may have overruled: asking again changes nothing.
            if route != route_of(before)[0]:
                self.moves[verdict["route"], route] += 1
                ruling = Ruling(route=route, reasons=reasons, judge=after)
                yield output, Revision(by="revote", previous=verdict, ruling=ruling)

    def summary(self) -> Json:
        moves = [{"from": old, "to": new, "records": n} for (old, new), n in sorted(self.moves.items())]
        return {"judged": self.judged, "revised": self.moves.total(), "moves": moves}


def _rests_on_votes(verdict: VerdictDict) -> bool:
    """Whether the votes routed this record, or would have but for a duplicate. No rule overrides another gate."""
    others = [given["code"] for given in verdict["reasons"] if not given["code"].startswith("judge.")]
    overruled = verdict.get("revised_by") in ("revote", "person")
    return bool(bucket_of(verdict)) and (not others or overruled)


def undecided(verdict: VerdictDict) -> str | None:
    """The one stratum of a sheet for settling."""
    return "nonunanimous" if verdict["route"] == "nonunanimous" else None


def unsettled(output: Output, annotators: Iterable[str]) -> RevisionRequest | None:
    """The revision that gives a record back to its votes, if one of these people settled it."""
    before = output.verdict["judge"]
    if not before or not any(f", {name}, " in f", {before.get('settled_by')}, " for name in annotators):
        return None
    judge = before.copy()
    judge.pop("settled", None)
    judge.pop("settled_by", None)
    route, reasons = route_of(judge)
    ruling = Ruling(route=route, reasons=reasons, judge=judge)
    return output, Revision(by="person", previous=output.verdict, ruling=ruling)


def settle(outputs: Iterable[Output], labels: Labels) -> tuple[list[RevisionRequest], dict[str, int]]:
    """The revisions that people's labels ask for, and counts of what became of the labels."""
    requests, found = [], set()
    counts = dict.fromkeys(("clean", "defect", "unchanged", "disputed", "not_split"), 0)
    for output in outputs:
        verdict, item = output.verdict, item_of(output)
        if not (given := labels.by_item.get(item)):
            continue
        found.add(item)
        if "" in given:
            raise UserError(f"{labels.places[item]}: a decision needs an annotator; fill it in or pass --annotator")
        split = bucket_of(verdict) == "nonunanimous" and _rests_on_votes(verdict)
        if len(set(given.values())) > 1:
            counts["disputed"] += 1
        elif not (verdict["judge"] and (split or undecided(verdict))):
            counts["not_split"] += 1
        else:
            decision = Decision(label="defect" if any(given.values()) else "clean", annotator=", ".join(given))
            if verdict["judge"].get("settled") == decision.label:
                counts["unchanged"] += 1
                continue
            counts[decision.label] += 1
            judge: JudgeDict = verdict["judge"] | {"settled": decision.label, "settled_by": decision.annotator}
            route, reasons = route_of(judge)
            ruling = Ruling(route=route, reasons=reasons, judge=judge, person=decision)
            requests.append((output, Revision(by="person", previous=verdict, ruling=ruling)))
    labels.require(found)
    return requests, counts
