"""A profile on the terminal. Each selector ends its line and is never wrapped, so that it can be copied."""

import json
import re
from collections.abc import Sequence

from assayline.agents.auditor.profile.rises import MOST_CRAWLS
from assayline.agents.auditor.profile.shape import CorpusProfile, GroupKind, ProfileRow
from assayline.agents.auditor.profile.spelling import as_yaml
from assayline.console.views.numbers import percent
from assayline.console.views.terminal import counted, out, plain, say
from assayline.schemas.formats import paths_of

_TITLES: dict[GroupKind, str] = {
    "sites": "Registrable domains",
    "hosts": "Hosts",
    "urls": "URL patterns",
    "templates": "Templates: near-identical documents, by a passage that they share",
    "lines": "Repeated lines",
    "duplicates": "Exact copies, the first included",
    "languages": "Languages",
    "detected": "Detected languages, estimated from a sample",
    "lengths": "Lengths",
}


def show_profile(profile: CorpusProfile) -> None:
    sizes = [(profile["documents"], "document"), (profile["hosts"], "host"), (profile["crawls"], "crawl")]
    say(", ".join(counted(count, noun) for count, noun in sizes if count), "bold")
    if profile["unreadable"]:
        say(f"Left out {counted(profile['unreadable'], 'unreadable record')}. The first: {profile['first_unreadable']}")
    if profile["fields"]:
        say("The selectors need this in assayline.yaml:")
        paths = {name: ", ".join(map(_path, paths_of(source))) for name, source in profile["fields"].items()}
        lines = (
            f"  {name}: {paths[name] if isinstance(source, str) else f'[{paths[name]}]'}"
            for name, source in profile["fields"].items()
        )
        out.print("\n".join(["fields:", *lines]), soft_wrap=True)
    _show_rises(profile)
    groups = dict(profile["groups"])
    sites = {row["selector"] for row in groups.get("sites", ())}
    groups["hosts"] = [row for row in groups.get("hosts", ()) if row["selector"] not in sites]
    for kind in ("sites", "hosts"):
        groups[kind] = [row for row in groups.get(kind, ()) if row["documents"] > 1]
    for kind, title in _TITLES.items():
        if rows := groups.get(kind):
            say(f"\n{title}", "bold")
            _show_rows(rows, profile)
    say()
    if not profile["hosts"]:
        say("No record has a URL. If yours do, name the field with `fields: {url: PATH}`.")
    if not groups.get("languages") and groups.get("detected") == []:
        say("No record has a `language`, and none was detected.")
    if 0 < profile["sampled"] < 0.9 * profile["documents"]:
        say(f"Patterns were sought in {profile['sampled']:,} random documents. Counts without ~ are exact.")
    say("These are places to look, not defects. Paste one after `selector:` in a finding, then scan and label it.")


def _path(path: str) -> str:
    return path if re.fullmatch(r"[A-Za-z_][\w.]*", path) else json.dumps(path)


def _show_rises(profile: CorpusProfile) -> None:
    if profile["crawls"] < 2:
        return
    if profile["crawls"] > MOST_CRAWLS:
        say(f'\nOver {MOST_CRAWLS:,} crawls are not compared. Pool them: `fields: {{crawl: "substr(date, 1, 7)"}}`')
        return
    if not profile["rose"]:
        say("\nNothing rose in any crawl by more than chance would explain.")
        return
    say("\nRose in a crawl", "bold")
    for row in profile["rose"]:
        now, before = row["in_crawl"] / row["crawl_size"], row["before"] / row["before_size"]
        _show_rows([row], profile)
        crawl = row["crawl"] if row["crawl"].isprintable() else ascii(row["crawl"])
        step = f"from {percent(before, 2)} to {percent(now, 2)} ({row['in_crawl']:,} of {row['crawl_size']:,})"
        say(f"{'':{len(_figures(row, profile))}}in {plain(crawl)}, {step}", "dim")


def _figures(row: ProfileRow, profile: CorpusProfile) -> str:
    documents, hosts = len(f"{profile['documents']:,}"), len(f"{profile['hosts']:,}")
    spread = f"{row['hosts']:>{hosts},} host{' ' if row['hosts'] == 1 else 's'}  " if profile["hosts"] else ""
    count = f"{'~' * ('estimate' in row)}{row['documents']:,}"
    return f"{count:>{documents + 2}} {percent(row['share'], 2):>7}  {spread}"


def _show_rows(rows: Sequence[ProfileRow], profile: CorpusProfile) -> None:
    for row in rows:
        out.print(_figures(row, profile) + as_yaml(row["selector"]), soft_wrap=True)
