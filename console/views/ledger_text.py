"""What the ledger's commands print."""

import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson
from rich.console import Group, RenderableType
from rich.live import Live

from assayline.console.actions.results import Results, open_results
from assayline.console.views.ledger import detail, overview
from assayline.console.views.terminal import note, out, print_json, say
from assayline.ledger.crawls.declarations import Declared
from assayline.ledger.crawls.incidents import due
from assayline.ledger.report.build import failures, never_measured, report
from assayline.ledger.report.shape import (
    LedgerReport,
)
from assayline.ledger.selectors.findings import load_findings
from assayline.ledger.selectors.marking import Selectors
from assayline.schemas.cells import Cells
from assayline.schemas.errors import UserError

__all__ = ["LedgerView", "declare", "flags", "overview", "show"]


def flags(config_file: Path | None, from_dir: Path | None) -> str:
    """What a suggested command needs, to reach the same ledger."""
    given = (("-c", config_file), ("--from", from_dir))
    return "".join(f" {option} {shlex.quote(str(path))}" for option, path in given if path)


def show(parts: Iterable[RenderableType]) -> None:
    for part in parts:
        if isinstance(part, str):
            say(part)
        else:
            out.print(part)


@dataclass
class LedgerView:
    """Prints the report that the options of `assayline ledger` ask for, once or as it changes."""

    results: Results
    flags: str
    finding: str | None
    union: Sequence[str]
    bootstrap: bool

    def _report(self, cells: Cells) -> LedgerReport:
        ledger = report(
            cells, self.results.config, time.time(), union=self.union, bootstrap=self.bootstrap, hosts_of=self.finding
        )
        if self.finding is None:
            return ledger
        if self.finding not in ledger["findings"]:
            raise UserError(
                f"the ledger has no finding {self.finding!r}; it has: {', '.join(ledger['findings']) or 'none'}"
            )
        return ledger | {
            "findings": {self.finding: ledger["findings"][self.finding]},
            "incidents": [incident for incident in ledger["incidents"] if incident["finding"] == self.finding],
            "next": [step for step in ledger["next"] if step["finding"] == self.finding],
        }

    def _parts(self, ledger: LedgerReport) -> list[RenderableType]:
        return list(detail(ledger, self.finding, self.flags) if self.finding else overview(ledger, self.flags))

    def print(self, as_json: bool, check: bool, first: Callable[[], object]) -> bool:
        """False if a check was asked for and failed. `first` is called once no option can be refused any more."""
        ledger = self._report(self.results.cells())
        failed = failures(ledger) + self._never_measured(ledger) if check else []
        first()
        if as_json:
            print_json(ledger)
        else:
            show(self._parts(ledger))
        if not check:
            return True
        for id, finding in ledger["findings"].items():
            if finding["assertion"] and not finding["assertion"]["checked"]:
                note(f"Not checked: {id}: its assertion is prose")
        note(
            "\n".join(f"Failed: {failure}" for failure in failed)
            or "Passed: every assertion that can be checked holds, and no incident is open."
        )
        return not failed

    def _never_measured(self, ledger: LedgerReport) -> list[str]:
        config = self.results.config
        try:
            asked = [
                finding for finding in load_findings(config) if finding.assertion and self.finding in (None, finding.id)
            ]
        except UserError as error:
            # A folder of results may have been copied without the files of its findings.
            note(f"Only the ledger's own assertions are checked: {error}")
            return []
        return never_measured(ledger, Selectors(asked, config.columns)) if asked else []

    def watch(self, as_json: bool) -> None:
        position = None
        with suppress(KeyboardInterrupt), Live(console=out, auto_refresh=False, redirect_stdout=False) as live:
            while True:
                cells = self.results.cells(settled=True)
                if position != (position := self.results.position):
                    ledger = self._report(cells)
                    if as_json:
                        sys.stdout.buffer.write(orjson.dumps(ledger, option=orjson.OPT_APPEND_NEWLINE))
                        sys.stdout.flush()
                    elif out.is_terminal:
                        live.update(Group(*self._parts(ledger)), refresh=True)
                    else:
                        show(self._parts(ledger))
                time.sleep(1)
        raise SystemExit(0)


def declare(
    config_file: Path | None, from_dir: Path | None, make: Callable[[Cells], Declared], create: bool = False
) -> None:
    """Appends a declaration. Alarms are made incidents before and after, since no worker may be there to."""
    with open_results(config_file, from_dir, create=create) as results:

        def tend() -> int:
            events = due(results.cells(), results.config, time.time())
            if events:
                results.append(events)
            return sum(orjson.loads(event)["type"] == "incident" for event in events)

        tend()
        events, message = make(results.cells())
        if events:
            results.append(events)
        say(message)
        if opened := tend():
            say(f"Incidents opened: {opened}. `assayline ledger{flags(config_file, from_dir)}` lists them.")
