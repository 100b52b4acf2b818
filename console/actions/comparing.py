"""Reads two ledgers, to set them side by side."""

import time

from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import measuring_config
from assayline.ledger.report.build import report
from assayline.ledger.report.compare import Comparison, CorpusVersion, compare
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.streams.folder.store import Folder


def compared(before: Results, after: Results, finding: str | None) -> Comparison:
    if _same_folder(before, after):
        raise UserError("--compare and --from name the same folder; give --compare the earlier version's")
    comparison = compare(_corpus(before), _corpus(after))
    if finding is None:
        return comparison
    if finding not in (findings := comparison["findings"]):
        raise UserError(f"neither ledger has a finding {finding!r}; they have: {', '.join(findings) or 'none'}")
    return comparison | {"findings": {finding: findings[finding]}}


def _same_folder(before: Results, after: Results) -> bool:
    old, new = before.store, after.store
    return isinstance(old, Folder) and isinstance(new, Folder) and old.path.samefile(new.path)


def _name(results: Results) -> str:
    return str(results.store.path) if isinstance(results.store, Folder) else f"{results.config.name} (live)"


def _corpus(results: Results) -> CorpusVersion:
    ledger = report(results.cells(), results.config, time.time())
    # Two folders often come from one file that was edited in between, so each goes by what it remembers.
    config = measuring_config(results)
    rules = {
        id: finding["series"] if finding["kind"] == "selector" else _stage_settings(id, config)
        for id, finding in ledger["findings"].items()
    }
    return CorpusVersion(_name(results), ledger, rules)


def _stage_settings(id: str, config: Config) -> str:
    """A gate or the judge has no selector, and its settings decide its hits."""
    stage, _, gate = id.partition(":")
    return repr(config.judge if stage == "judge" else getattr(config.gates, gate, config.gates.custom))
