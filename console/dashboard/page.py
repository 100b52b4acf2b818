"""The page. It is one file whether it is served or shared, and the served one fetches itself again to stay current."""

import base64
import hashlib
import time
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import holds_scan
from assayline.console.dashboard import choice_panel, findings_panel, flow_panel
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.health import health
from assayline.console.dashboard.lookup import Found
from assayline.console.dashboard.tail import SHOWN
from assayline.console.dashboard.watch import View, Watch
from assayline.console.views import finding_words, numbers
from assayline.schemas.verdict import ROUTES

_FILES = resources.files(__package__) / "assets"
_STYLE, _SCRIPT = (
    "\n".join((_FILES / name).read_text("utf-8") for name in names)
    for names in (("page.css", "findings.css", "reading.css", "records.css"), ("idiomorph.min.js", "page.js"))
)
_NOTHING, _NONE_FOUND = Viewing(), Found({})


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'"
)

_templates = jinja2.Environment(
    loader=jinja2.FunctionLoader(lambda name: (_FILES / name).read_text("utf-8")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "clock": numbers.clock,
    "count": numbers.count,
    "interval": numbers.page_interval,
    "money": numbers.money,
    "percent": numbers.page_percent,
    "ranged": numbers.ranged,
    "words": numbers.words,
}


def write_html(results: Results, path: Path, flags: str = "", finding: str = "") -> None:
    """The page as it is now, as one file that needs no server. It opens on `finding`."""
    view, found = Watch(results).view(), Found({}, scan=holds_scan(results))
    path.write_bytes(render(view, written=time.time(), choice=Viewing(finding=finding), flags=flags, found=found))


def render(
    view: View, written: float | None = None, choice: Viewing = _NOTHING, flags: str = "", found: Found = _NONE_FOUND
) -> bytes:
    """`written` is the time of a page that will not be brought up to date. `flags` end each suggested command."""
    ledger = view.ledger
    page = _templates.get_template("page.html").render(
        view=view,
        ledger=ledger,
        written=written,
        flags=flags,
        health=health(view),
        routes=ROUTES,
        choice=choice,
        say=finding_words,
        found=found,
        page_size=SHOWN,
        **choice_panel.context(ledger, choice),
        **flow_panel.context(view, choice),
        **findings_panel.context(view, choice),
        policy=POLICY,
        style=Markup(_STYLE),
        script=Markup(_SCRIPT),
    )
    return page.encode(errors="replace")
