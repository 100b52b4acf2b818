"""What to label next."""

from typing import TypedDict

from assayline.ledger.labels.mass import MassFigures
from assayline.ledger.labels.precision import ESTABLISHED_SPAN
from assayline.ledger.labels.quality import LabelQuality
from assayline.ledger.stats import sample_size

LEAST_LABELS = 30
_NARROW = 1.3
"""With a precision of this span, a mass that is still too wide is so because of its prevalence."""


class Advice(TypedDict):
    """Why a finding needs work, and the command that does it."""

    why: str
    command: str


def advice(id: str, hits: int, figures: MassFigures, labels: LabelQuality) -> Advice | None:
    """Why the finding needs work, and the command that does it. None if it needs none."""
    status = figures["status"]
    if status in ("unmeasured", "unusable", "holds", "violated") or not hits:
        return None
    draw = f"labels draw --finding {id}"

    def step(why: str, command: str) -> Advice:
        return {"why": why, "command": f"{command} --out sheet.csv" if "--finding" in command else command}

    if labels["relabel"]:
        return step(
            f"{labels['old_rubric']:.0%} of its labels are under an old rubric",
            f"labels review --finding {id} --old-rubric",
        )
    if labels["waiting"] and not figures["established"] and status != "rejected":
        why = f"{labels['waiting']} drawn items have not come back; `labels serve` goes on with them, or else"
        return step(why, "labels import SHEET")
    if status == "unlabelled":
        return step("it has no labels", f"{draw} -n {LEAST_LABELS}")
    if figures["precision"] and figures["precision"]["estimate"] is None:
        return step(
            f"its labels speak for {int(100 * (labels['covered'] or 0))}% of its hits", f"{draw} -n {LEAST_LABELS}"
        )
    if (labels["newer_hits"] or 0) > 0.5:
        return step(f"{labels['newer_hits']:.0%} of its hits came after its last draw", f"{draw} -n {LEAST_LABELS}")
    if labels["disputed"]:
        why = f"annotators differ on {len(labels['disputed'])} items"
        return step(why, f"labels correct {labels['disputed'][0]} LABEL --reason TEXT")
    if figures["established"] or status == "rejected" or not figures["precision"] or not labels["extremes"]:
        return None
    least, most = labels["extremes"]
    if least < 0.5 < most and (blank := labels["drawn"] - labels["labelled"]):
        return step(f"{blank} blank items could turn it either way; fill them in", "labels import SHEET")
    if sample_is_too_small(figures):
        return None
    needed = sample_size(figures["precision"]["estimate"] or 0, ESTABLISHED_SPAN) or 0
    more = min(max(needed - labels["labelled"], LEAST_LABELS), 200)
    why = "its interval is too wide" if status == "accepted" else "its precision may be on either side of a half"
    return step(why, f"{draw} -n {more}")


def sample_is_too_small(figures: MassFigures) -> bool:
    """Whether an accepted finding lacks hits to be established, and not labels."""
    precision = figures["precision"]
    if not precision or figures["status"] != "accepted" or figures["established"]:
        return False
    return precision["high"] <= _NARROW * precision["low"]


def at_stake(hits: int, figures: MassFigures) -> float:
    """How many documents the finding's interval leaves in doubt."""
    mass = figures["mass_documents"]
    return float(mass["high"] - mass["low"] if mass else hits)
