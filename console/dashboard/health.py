"""Tells a pipeline that is waiting, and will go on by itself, from one that is broken."""

from typing import Literal, NamedTuple

from assayline.console.dashboard.watch import View

Status = Literal["ok", "waiting", "broken"]


class Health(NamedTuple):
    status: Status
    reasons: list[str]


def health(view: View) -> Health:
    waits = {what: why for status in view.workers.values() for what, why in status["waiting"].items()}
    waiting = [f"Waiting for {what}: {why}" for what, why in sorted(waits.items())]
    if view.blind:
        return Health("broken", [f"Cannot read {what}: {why}" for what, why in view.blind.items()] + waiting)
    if view.live and not view.workers:
        if any(view.lag.values()):
            return Health("broken", ["Records are waiting and no worker is running. Start `assayline worker`."])
        return Health("waiting", ["No worker is running, and no record is waiting for one."])
    return Health("waiting" if waiting else "ok", waiting)
