"""Makes a profile: names the groups worth a look, counts each by its selector, and tests which of them rose."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from assayline.agents.auditor.profile import repeats, rises
from assayline.agents.auditor.profile.detected import detected_rows
from assayline.agents.auditor.profile.repeats import Suspect
from assayline.agents.auditor.profile.shape import GroupKind, Profile, ProfileRow, RiseRow
from assayline.agents.auditor.profile.spelling import TextColumn, constant, under
from assayline.agents.auditor.profile.table import LANGUAGES, SCORES, TEXTS, GroupCount, ProfileTable
from assayline.ledger.crawls.counts import crawl_order

QUOTING: tuple[GroupKind, ...] = ("templates", "lines")
"""The groups whose selectors quote a document."""
_SPARE = 2
"""More groups are counted than shown, since a sample ranks them only roughly and a small one may have risen."""
_WORD_BANDS = (50, 200, 1000, 10_000)
_CHARACTER_BANDS = (200, 1000, 5000, 50_000)
_LOW_SCORE = 0.8
_LONGEST_NAME = 256


class Profiled(NamedTuple):
    profile: Profile
    examples: dict[str, int]
    """For each selector, the row of a document that it matches."""


def profile_of(table: ProfileTable, top: int, hidden: Collection[str] = ()) -> Profiled:
    """`top` rows of each kind. The columns named in `hidden` are treated as missing."""
    return _Profiler(table, top, hidden).run()


class _Profiler:
    def __init__(self, table: ProfileTable, top: int, hidden: Collection[str]) -> None:
        self._table, self._top = table, top
        self._has = {name for name, count in table.filled.items() if count and name not in hidden}
        crawl = table.crawl if "crawl" in self._has else "NULL"
        sizes = table.ask(f"SELECT {crawl} AS c, count(*), count(*) FILTER (has_text) FROM meta GROUP BY c")
        self._crawls = sorted((size for size in sizes if size[0] is not None), key=lambda size: crawl_order(size[0]))
        """In order: each one's name, its documents, and those of them that have text."""
        self._suspects: dict[GroupKind, list[Suspect]] = {}
        self._compared = self._hosts = self._sampled = 0

    def run(self) -> Profiled:
        self._suspect_addresses()
        texts = [column for column in TEXTS if column.sql in self._has]
        if texts:
            self._suspect_texts(texts)
        self._suspects["languages"] = list(self._languages())
        self._suspects["lengths"] = list(self._lengths(texts))
        suspects = {suspect.selector: suspect for found in self._suspects.values() for suspect in found}
        counts = dict(zip(suspects, self._table.count(list(suspects.values())), strict=True))
        counted: dict[GroupKind, list[ProfileRow]] = {}
        for kind, found in self._suspects.items():
            distinct = {suspect.selector: suspect for suspect in found if counts[suspect.selector].documents}
            counted[kind] = [self._row(kind, suspect, counts[selector]) for selector, suspect in distinct.items()]
            if kind != "lengths":
                counted[kind].sort(key=lambda row: -row["documents"])
        rose = self._rises(counted, counts)
        if "text" in self._has:
            labels = [name for name in LANGUAGES if name in self._has]
            counted["detected"] = detected_rows(self._table, labels, "domain" in self._has)
        profile: Profile = {
            "documents": self._table.size,
            "hosts": self._hosts,
            "crawls": self._table.crawls if "crawl" in self._has else 0,
            "sampled": self._sampled,
            "rose": rose,
            "groups": {kind: rows if kind == "lengths" else rows[: self._top] for kind, rows in counted.items()},
        }
        examples = {selector: count.first_row for selector, count in counts.items() if count.first_row is not None}
        return Profiled(profile, examples)

    def _is_sampled(self, kind: GroupKind, selector: str) -> bool:
        reads_text = kind in (*QUOTING, "duplicates") or (kind == "lengths" and not selector.startswith("n_words"))
        return reads_text and self._table.with_text < self._table.size

    def _row(self, kind: GroupKind, suspect: Suspect, count: GroupCount) -> ProfileRow:
        sampled = self._is_sampled(kind, suspect.selector)
        share = count.documents / (self._table.with_text if sampled else self._table.size)
        row: ProfileRow = {
            "name": suspect.name,
            "selector": suspect.selector,
            "documents": round(share * self._table.size),
            "share": share,
            "hosts": count.hosts if "domain" in self._has else 0,
        }
        return row | {"estimate": True} if sampled else row

    def _rises(self, counted: Mapping[GroupKind, list[ProfileRow]], counts: Mapping[str, GroupCount]) -> list[RiseRow]:
        """One farm also lifts its template, its URL pattern and a band of lengths. Only the first of these is kept."""
        risen: list[tuple[float, RiseRow]] = []
        compared = self._compared + len(counts)
        for kind, row in ((kind, row) for kind, rows in counted.items() for row in rows):
            hits = [counts[row["selector"]].by_crawl.get(crawl, 0) for crawl, _, _ in self._crawls]
            sizes = [with_text if "estimate" in row else size for _, size, with_text in self._crawls]
            if not (rise := rises.steepest_rise(hits, sizes, compared)):
                continue
            crawl, in_crawl, size = self._crawls[rise.place][0], hits[rise.place], sizes[rise.place]
            if known := [other["selector"] for _, other in risen if other["crawl"] == crawl]:
                rest = self._table.beyond(row["selector"], known, crawl)
                if not rises.steepest_rise([rise.before, rest], [rise.before_size, size], compared):
                    continue
            step: RiseRow = {
                **row,
                "kind": kind,
                "crawl": crawl,
                "in_crawl": in_crawl,
                "crawl_size": size,
                "before": rise.before,
                "before_size": rise.before_size,
                "p": rise.p,
            }
            risen.append((rise.gain, step))
        return [row for _, row in sorted(risen, key=lambda rise: -rise[0])[: self._top]]

    def _notable(self, cells: str) -> list[str]:
        """Of the query `cells`, which gives `key`, `crawl` and `n`: the commonest keys, and those likeliest to rise."""
        table = self._table
        table.ask(
            "CREATE OR REPLACE TEMPORARY TABLE cells AS SELECT key, crawl, sum(n)::BIGINT AS n "
            f"FROM ({cells}) WHERE length(key) BETWEEN 1 AND {_LONGEST_NAME} GROUP BY key, crawl"
        )
        totals = "SELECT key, sum(n) AS total FROM cells GROUP BY key"
        keys = table.ask(f"SELECT key FROM ({totals}) ORDER BY total DESC, key LIMIT {self._top}")
        if len(self._crawls) > 1:
            enough = f"SELECT key FROM ({totals}) WHERE total >= {rises.FEWEST_IN_CRAWL}"
            self._compared += table.ask(f"SELECT count(*) FROM ({enough})")[0][0]
            crawls = ", ".join(
                f"({constant(crawl)}, {place}, {size}::DOUBLE)" for place, (crawl, size, _) in enumerate(self._crawls)
            )
            # The score is a log-likelihood ratio. It only ranks; the exact test comes after the count.
            keys += table.ask(
                f"""WITH crawls AS (
                    SELECT *, sum(size) OVER (ORDER BY place) AS all_so_far FROM (VALUES {crawls}) t(crawl, place, size)
                ), steps AS (
                    SELECT *, sum(n) OVER (PARTITION BY key ORDER BY place) AS so_far
                    FROM cells JOIN crawls USING (crawl) WHERE key IN ({enough})
                )
                SELECT key FROM steps
                WHERE place > 0 AND n >= greatest({rises.FEWEST_IN_CRAWL}, {rises.SMALLEST_SHARE} * size)
                    AND n * (all_so_far - size) >= {rises.FACTOR} * (so_far - n) * size
                GROUP BY key ORDER BY max(n * ln(n * all_so_far / (so_far * size))) DESC, key LIMIT {self._top}"""
            )
        return list(dict.fromkeys(key for (key,) in keys))

    def _suspect_addresses(self) -> None:
        table = self._table
        if "domain" in self._has:
            table.ask(
                "CREATE OR REPLACE TEMPORARY TABLE hosts AS SELECT *, site_of(host) AS site FROM ("
                f"SELECT {table.sql('domain')} AS host, {table.crawl} AS crawl, count(*) AS n FROM meta GROUP BY 1, 2"
                ") WHERE host <> ''"
            )
            self._hosts = table.ask("SELECT count(DISTINCT host) FROM hosts")[0][0]
            self._suspects["sites"] = list(map(self._site, self._notable("SELECT site AS key, crawl, n FROM hosts")))
            hosts = self._notable("SELECT host AS key, crawl, n FROM hosts")
            self._suspects["hosts"] = [Suspect(host, f"domain = {constant(host)}") for host in hosts]
        if "url" in self._has:
            pages = table.sampled_pages()
            self._sampled = len(pages)
            shown = ((row, url, host if "domain" in self._has else None) for row, url, host in pages)
            self._add("urls", repeats.url_patterns(shown, _SPARE * self._top))

    def _site(self, site: str) -> Suspect:
        ((first, last, bare),) = self._table.ask(
            f"SELECT min(host), max(host), bool_or(host = site) FROM hosts WHERE site = {constant(site)}"
        )
        if first == last:
            return Suspect(site, f"domain = {constant(first)}")
        return Suspect(site, f"domain = {constant(site)} OR {under(site)}" if bare else under(site))

    def _add(self, kind: GroupKind, found: repeats.Repeats) -> None:
        self._suspects[kind] = found.suspects
        self._compared += found.compared

    def _suspect_texts(self, columns: list[TextColumn]) -> None:
        texts = self._table.sampled_texts(columns)
        self._sampled = len({sampled.row for sampled in texts})
        found, families = repeats.templates(texts, _SPARE * self._top)
        self._add("templates", found)
        self._add("lines", repeats.lines(texts, _SPARE * self._top, families))
        digest = f"md5({(main := self._main(columns)).sql})"
        copies = f"{digest} IN (SELECT {digest} FROM meta GROUP BY 1 HAVING count(*) > 1)"
        self._suspects["duplicates"] = [Suspect(f"the same {main.name}", copies, copies_of=main.sql)]

    def _main(self, columns: list[TextColumn]) -> TextColumn:
        return max(columns, key=lambda column: self._table.filled[column.sql])

    def _languages(self) -> Iterator[Suspect]:
        table = self._table
        for name in filter(self._has.__contains__, LANGUAGES):
            cells = f"SELECT {table.sql(name)} AS key, {table.crawl} AS crawl, 1 AS n FROM meta"
            yield from (Suspect(language, f"{name} = {constant(language)}") for language in self._notable(cells))
        for name in filter(self._has.__contains__, SCORES):
            yield Suspect("a low score", f"{name} < {_LOW_SCORE}")

    def _lengths(self, texts: list[TextColumn]) -> Iterator[Suspect]:
        if "n_words" in self._has:
            measure, bands, unit = "n_words", _WORD_BANDS, "words"
        elif texts:
            measure, bands, unit = f"length({self._main(texts).sql})", _CHARACTER_BANDS, "characters"
        else:
            return
        yield Suspect(f"under {bands[0]} {unit}", f"{measure} < {bands[0]}")
        for low, high in pairwise(bands):
            yield Suspect(f"{low} to {high - 1} {unit}", f"{measure} BETWEEN {low} AND {high - 1}")
        yield Suspect(f"{bands[-1]} {unit} or more", f"{measure} >= {bands[-1]}")
