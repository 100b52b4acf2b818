"""Finds what the documents of a sample have in common: lines, templates and the shapes of URLs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from assayline.agents.auditor.profile.spelling import TextColumn, constant, containing

T = TypeVar("T")
FEWEST = 3
"""Two documents can have something in common by chance."""
_SAME_GROUP = 0.8
_SHORTEST_LINE_BYTES = 20
_LONGEST_QUOTE = 72
_TEMPLATE_CHARACTERS = 2000
_WINDOW = 32
_FEWEST_WINDOWS = 4
_TEMPLATE_SHARE = 0.4
_MULTIPLIER = 0x9E3779B97F4A7C15
_URL = re.compile(r"//[^/?#]*([^?#]*)(?:\?([^#]*))?")
_DIGITS = re.compile(r"[0-9]+")
_WORD = re.compile(r"[A-Za-z][\w.-]{1,39}", re.ASCII)
_SERIAL_PAGE = re.compile(r"[-_][0-9]+\.[a-z]{3,5}$")
_FEWEST_NUMBERED_HOSTS = 5


class Suspect(NamedTuple):
    """A group of documents that is worth counting."""

    name: str
    selector: str
    quotes: tuple[str, str] | None = None
    """The column and the passage, if the selector only looks for that."""
    copies_of: str | None = None
    """The column, if the selector finds its exact copies."""

    @classmethod
    def quoting(cls, column: TextColumn, passage: str) -> "Suspect":
        written = column.written(passage)
        return cls(passage, containing(column.sql, written), (column.sql, written))


class SampledText(NamedTuple):
    row: int
    column: TextColumn
    text: str


class Repeats(NamedTuple):
    suspects: list[Suspect]
    compared: int
    """From how many they were chosen."""


def _distinct(groups: Mapping[T, Collection[int]], limit: int, known: Iterable[set[int]] = ()) -> list[T]:
    """The largest groups, less those that are nearly the same documents as another: a footer has many lines."""
    chosen: list[T] = []
    taken = list(known)
    for key in sorted(groups, key=lambda key: -len(groups[key])):
        rows = set(groups[key])
        if len(rows) < FEWEST or len(chosen) == limit:
            break
        if all(len(rows & other) < _SAME_GROUP * len(rows) or len(other) > 2 * len(rows) for other in taken):
            chosen.append(key)
            taken.append(rows)
    return chosen


def _quote(passage: str) -> str:
    if len(passage) <= _LONGEST_QUOTE:
        return passage
    start = passage[:_LONGEST_QUOTE]
    return start[:space] if (space := start.rfind(" ")) >= _WINDOW else start


def lines(texts: Sequence[SampledText], limit: int, templates: Iterable[set[int]]) -> Repeats:
    def of(sampled: SampledText) -> Iterator[str]:
        stripped = dict.fromkeys(map(str.strip, sampled.text.split("\n")))
        return (line for line in stripped if len(line[:_SHORTEST_LINE_BYTES].encode()) >= _SHORTEST_LINE_BYTES)

    # Nearly all lines come once, so only their hashes are held until the repeated ones are known.
    hashes = np.fromiter((hash(line) for sampled in texts for line in of(sampled)), np.int64)
    values, counts = np.unique(hashes, return_counts=True)
    repeated = set(values[counts >= FEWEST].tolist())
    groups: dict[tuple[TextColumn, str], set[int]] = defaultdict(set)
    for sampled in texts:
        for line in of(sampled):
            if hash(line) in repeated:
                groups[sampled.column, line].add(sampled.row)
    # Of lines that come together, the longest says most.
    by_length = dict(sorted(groups.items(), key=lambda item: -min(len(item[0][1]), _LONGEST_QUOTE)))
    quotes = ((column, _quote(line)) for column, line in _distinct(by_length, limit, templates))
    return Repeats([Suspect.quoting(column, quote) for column, quote in quotes], len(groups))


def _windows(text: str) -> NDArray[np.uint64]:
    """A hash of every run of `_WINDOW` characters, which needs no notion of a word."""
    hashes = np.frombuffer(text[:_TEMPLATE_CHARACTERS].encode("utf-32-le"), np.uint32).astype(np.uint64)
    width = 1
    while width < _WINDOW:
        hashes = hashes[:-width] * np.uint64(_MULTIPLIER) + hashes[width:]
        hashes ^= hashes >> np.uint64(29)
        width *= 2
    return hashes


def _anchors(text: str) -> NDArray[np.uint64]:
    """One window in eight, chosen by its content, so that a passage gives the same ones wherever it stands."""
    hashes = _windows(text)
    return np.unique(hashes[(hashes & np.uint64(7)) == 0])


def templates(texts: Sequence[SampledText], limit: int) -> tuple[Repeats, list[set[int]]]:
    """Families of documents whose openings are largely the same, each named by a passage; and each one's rows."""
    anchors = [_anchors(sampled.text) for sampled in texts]
    sizes = np.array(list(map(len, anchors)), np.intp)
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)
    hashes = np.concatenate([np.empty(0, np.uint64), *anchors])
    del anchors
    values, counts = np.unique(hashes, return_counts=True)
    values, counts = values[counts >= FEWEST], counts[counts >= FEWEST]
    if not len(values):
        return Repeats([], 0), []
    places = np.searchsorted(values, hashes).clip(max=len(values) - 1)
    shared = values[places] == hashes
    places, owners = places[shared], owners[shared]
    waiting = np.bincount(owners, minlength=len(texts)) >= np.maximum(_TEMPLATE_SHARE * sizes, _FEWEST_WINDOWS)
    suspects: list[Suspect] = []
    families: list[set[int]] = []
    for _ in range(4 * limit):
        inside = np.bincount(places[waiting[owners]], minlength=len(values))
        # A passage that other documents have too, such as a cookie notice, would be a poor name for the family.
        scores = np.where(inside >= FEWEST, 2 * inside - counts, 0)
        if scores[best := int(scores.argmax())] <= 0 or len(suspects) == limit:
            break
        members = [texts[owner] for owner in owners[(places == best) & waiting[owners]].tolist()]
        waiting[owners[places == best]] = False
        rows = {member.row for member in members}
        if len(rows) >= FEWEST and not any(len(rows & other) >= _SAME_GROUP * len(rows) for other in families):
            column = Counter(member.column for member in members).most_common(1)[0][0]
            passage = _common_passage([member.text for member in members[:100]], values[best])
            suspects.append(Suspect.quoting(column, passage))
            families.append(rows)
    return Repeats(suspects, len(values)), families


def _common_start(texts: Sequence[str]) -> str:
    agreed = takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False))
    return "".join(character for character, _ in agreed)


def _common_passage(texts: Sequence[str], anchor: np.uint64) -> str:
    """The anchor's window, widened for as long as all the texts agree."""
    starts = [(text, int((_windows(text) == anchor).argmax())) for text in texts]
    before = _common_start([text[max(0, at - _LONGEST_QUOTE) : at][::-1] for text, at in starts])[::-1]
    after = _common_start([text[at : at + _LONGEST_QUOTE] for text, at in starts])
    # The quote has to keep the window, which is what tells the family from other documents.
    before = before.rpartition("\n")[2]
    if len(before) > (room := _LONGEST_QUOTE - _WINDOW):
        before = before[-room:].partition(" ")[2]
    return _quote(before + after[:_WINDOW] + after[_WINDOW:].partition("\n")[0]).strip()


def _numbered(part: str) -> str:
    """A regular expression for the text with any numbers in the place of its own."""
    return "[0-9]+".join(re.sub(r"[^\w/-]", lambda mark: rf"\{mark[0]}", piece) for piece in _DIGITS.split(part))


def _matching(column: str, pattern: str) -> str:
    return f"regexp_matches({column}, {constant(pattern)})"


def _url_shapes(url: str) -> Iterator[Suspect]:
    if not (found := _URL.search(url[:2000])):
        return
    path, query = found[1], found[2] or ""
    *folders, page = path.split("/")
    if _DIGITS.search(path) and path.isascii() and path.isprintable() and re.search("[A-Za-z]", path):
        yield Suspect(_DIGITS.sub("N", path), _matching("url", f"{_numbered(path)}$"))
    if serial := _SERIAL_PAGE.search(page):
        yield Suspect("*" + _DIGITS.sub("N", serial[0]), _matching("url", f"{_numbered(serial[0])}$"))
    for folder in filter(_WORD.fullmatch, folders):
        yield Suspect(f"/{folder}/", containing("url", f"/{folder}/"))
    if "." in page and _WORD.fullmatch(page):
        yield Suspect(f"/{page}", containing("url", f"/{page}"))
    for key in filter(_WORD.fullmatch, (pair.partition("=")[0] for pair in query.split("&") if "=" in pair)):
        yield Suspect(f"?{key}=", _matching("url", f"[?&]{re.escape(key)}="))


def url_patterns(pages: Iterable[tuple[int, str | None, str | None]], limit: int) -> Repeats:
    """From each page's row, URL and host: folders, scripts, parameters, and paths or hosts that differ by a number."""
    groups: dict[Suspect, list[int]] = defaultdict(list)
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for row, url, host in pages:
        for shape in dict.fromkeys(_url_shapes(url or "")):
            groups[shape].append(row)
        if host and _DIGITS.search(host) and host.isascii() and host.isprintable():
            numbered[f"^{_numbered(host)}$"][row] = host
    for pattern, hosts in numbered.items():
        if len(names := set(hosts.values())) >= _FEWEST_NUMBERED_HOSTS:
            groups[Suspect(_DIGITS.sub("N", min(names)), _matching("domain", pattern))] = list(hosts)
    return Repeats(_distinct(groups, limit), sum(len(rows) >= FEWEST for rows in groups.values()))
