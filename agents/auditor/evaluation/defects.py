"""Known defects to plant. The word lists and passages are model-written; the seed decides which are used.

A plant keeps its page's length and number of lines, so that only reading it tells it from the others.
"""

import random
import re
import textwrap
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

_KEYWORDS = (
    ("online casino", "free spins", "slot bonus", "no deposit", "live roulette", "jackpot"),
    ("payday loan", "fast cash", "bad credit", "instant approval", "low rate loan", "no credit check"),
    ("cheap flights", "last minute hotel", "best price", "holiday deals", "car hire", "all inclusive"),
    ("buy bitcoin", "crypto wallet", "trading bot", "forex signals", "passive income", "token presale"),
    ("weight loss", "diet pills", "fat burner", "detox tea", "keto drops", "slim fast results"),
    ("essay writing", "custom paper", "homework help", "thesis service", "cheap essay", "plagiarism free"),
    ("replica watches", "outlet sale", "discount code", "designer bags", "free shipping", "wholesale"),
)
_LEFTOVERS = ("& nbsp;", "& quot;", "& amp;", "& # 39;", "<unk>", "% s", "{0}", "@@", "\u200b\u200b", "[[1]]")
_UNTRANSLATED = ("however", "the", "which", "therefore", "of", "also", "with", "overall", "indeed", "about")
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_LONGEST_WORD = 30
"""A script without spaces is cut into pieces of this many characters."""
_WORD = re.compile(rf"\S{{1,{_LONGEST_WORD}}}")
_BETWEEN_SLOTS = 90
_SMALLEST_FARM = 3

_PASSAGES = {
    ("en", "eng"): (
        "The library on the square will open an hour later during the winter.",
        "Most of the apples were picked before the first frost arrived.",
        "Tickets for the evening train can be bought at the station or from the driver.",
        "The council has promised that the bridge will be repaired by the end of the year.",
        "Children from three schools took part in the race along the river.",
        "Let the dough rest for an hour, and then bake it until it is brown.",
        "She has worked at the harbour since she was nineteen years old.",
        "The museum is showing maps that have not been seen for a century.",
    ),
    ("fr", "fra"): (
        "Le marché du samedi se tiendra désormais derrière la mairie.",
        "Les vendanges ont commencé plus tôt que prévu dans toute la vallée.",
        "Il est conseillé de réserver sa place une semaine avant le départ.",
        "Les habitants demandent que la route soit fermée pendant la nuit.",
        "Cette chorale répète tous les jeudis dans une ancienne école.",
        "Faites cuire les légumes à feu doux et ajoutez un peu de crème.",
        "Nous avons marché pendant trois heures pour atteindre le refuge.",
        "Le cinéma du quartier fête ses cinquante ans avec une soirée gratuite.",
    ),
    ("pl", "pol"): (
        "W przyszłym tygodniu basen będzie zamknięty z powodu remontu.",
        "Mieszkańcy posadzili ponad sto drzew wzdłuż nowej drogi.",
        "Bilety na koncert można kupić w kasie teatru do piątku.",
        "Zimą autobusy jeżdżą rzadziej, dlatego warto sprawdzić rozkład.",
        "Uczniowie przygotowali wystawę o historii swojej szkoły.",
        "Zupę należy gotować powoli, aż warzywa będą miękkie.",
        "Nad jeziorem powstała ścieżka dla pieszych i rowerzystów.",
        "Jego dziadek przez czterdzieści lat prowadził małą piekarnię.",
    ),
}


@dataclass(slots=True)
class Page:
    text: str
    language: str | None


def machine_translation(pages: Sequence[Page], passages: Sequence[str], rng: random.Random) -> None:
    """What a careless translation pipeline leaves: markup, source words and stutters."""
    leftovers, untranslated = rng.sample(_LEFTOVERS, 3), rng.sample(_UNTRANSLATED, 5)
    order = rng.sample(passages, len(passages))
    for place, page in enumerate(pages):
        if order:
            page.text = order[place % len(order)]
            continue
        lines = [line.split(" ") for line in page.text.split("\n")]
        spots = [(words, at) for words in lines for at in range(len(words)) if words[at]]
        for turn, (words, at) in enumerate(rng.sample(spots, min(len(spots), max(4, len(spots) // 10)))):
            kept = words[at][:-3] if len(words[at]) > _LONGEST_WORD else ""
            if turn % 4 == 0:
                words[at] = kept + rng.choice(leftovers)
            elif turn % 4 == 1:
                words[at] = kept + rng.choice(untranslated)
            elif turn % 4 == 2:
                words[at] = kept + words[at - 1][-_LONGEST_WORD:]
            else:
                words[at - 1], words[at] = words[at], words[at - 1]
        page.text = "\n".join(map(" ".join, lines))


def keyword_stuffing(pages: Sequence[Page], rng: random.Random) -> None:
    """Runs of keywords take the place of as much of the text."""
    topics = rng.sample(_KEYWORDS, 2)
    for page in pages:
        keywords, runs = rng.choice(topics), 2 + len(page.text) // 1000
        tokens = re.findall(rf"\s*{_WORD.pattern}\s*", page.text)
        parts = []
        for run in range(runs):
            part = tokens[run * len(tokens) // runs : (run + 1) * len(tokens) // runs]
            size = min(len(part), rng.randint(10, 24))
            start = rng.randint(0, len(part) - size)
            stuffing = rng.choice((", ", " ")).join(rng.choices(keywords, k=24))
            part[start : start + size] = [_poured(cycle(stuffing.split()), "".join(part[start : start + size]))]
            parts += part
        page.text = "".join(parts)


def wrong_language(pages: Sequence[Page], rng: random.Random) -> None:
    """Pages take the words of pages with another label. Where those run out, they get a third language."""
    spare: defaultdict[str, deque[str]] = defaultdict(deque)
    for page in pages:
        if page.language:
            spare[page.language].extend(_WORD.findall(page.text))
    for page in pages:
        others = (words for language, words in spare.items() if page.language not in (None, language))
        donor = max(others, key=len, default=deque())
        if sum(map(len, donor)) + len(donor) > len(page.text):
            words = _then_shuffled(donor, rng)
        else:
            # With no label the text is most likely English, and a plant must not be.
            label = (page.language or "en").lower().replace("-", "_").partition("_")[0]
            sentences = rng.choice([passage for codes, passage in _PASSAGES.items() if label not in codes])
            words = _then_shuffled(deque(" ".join(rng.sample(sentences, len(sentences))).split()), rng)
        page.text = _poured(words, page.text)


def template_farm(pages: Sequence[Page], rng: random.Random) -> None:
    """A farm for each language: every page is the start of the longest one, with its own names and numbers."""
    farms: defaultdict[str | None, list[Page]] = defaultdict(list)
    for page in pages:
        farms[page.language].append(page)
    largest, *others = sorted(farms.values(), key=len, reverse=True)
    # A template shows only by coming back, so a language with too few pages gets no farm of its own.
    largest += [page for farm in others if len(farm) < _SMALLEST_FARM for page in farm]
    for farm in (largest, *(farm for farm in others if len(farm) >= _SMALLEST_FARM)):
        template = textwrap.wrap(" ".join(max((page.text for page in farm), key=len).split()), _BETWEEN_SLOTS)
        for page in farm:
            page.text = _filled(template, page.text, rng)


def _filled(template: Sequence[str], like: str, rng: random.Random) -> str:
    """As much of the template as `like` is long, in as many lines. Lines end at slots where they can."""
    name = "".join(rng.choices(_SYLLABLES, k=rng.randint(3, 4))).title()
    slots = (name if place % 2 else rng.randint(2, 990) for place in range(len(template)))
    whole = "\n".join(f"{piece} {slot}" for piece, slot in zip(template, slots, strict=True))
    opening = len(template[0])
    characters = list(whole[:opening] + re.sub(rf"\s\S{{0,{_LONGEST_WORD}}}\Z", "", whole[opening : len(like) + 3]))
    gaps = [at for at in range(opening, len(characters)) if characters[at].isspace()]
    rng.shuffle(gaps)
    gaps.sort(key=lambda at: characters[at] != "\n")
    breaks = like.count("\n")
    for place, at in enumerate(gaps):
        characters[at] = "\n" if place < breaks else " "
    return _ended("".join(characters), like)


def _then_shuffled(words: deque[str], rng: random.Random) -> Iterator[str]:
    """Uses up the words, and goes on with them in new orders: repeating them would be another defect."""
    used = []
    while words:
        used.append(words.popleft())
        yield used[-1]
    while True:
        yield from rng.sample(used, len(used))


def _poured(words: Iterator[str], like: str) -> str:
    """These words in the lines of `like`, each about as long as it was."""
    room = 0

    def refill(line: re.Match[str]) -> str:
        nonlocal room
        room += len(line[0]) + 1
        taken: list[str] = []
        while not taken or room > 3:
            taken.append(next(words))
            room -= len(taken[-1]) + 1
        return _ended(" ".join(taken), line[0])

    return re.sub(r"\S(?:.*\S)?", refill, like)


def _ended(text: str, like: str) -> str:
    """A text that is cut off in mid-sentence would be another defect."""
    return text.rstrip(".,;:!?") + like[-1] if like[-1] in ".!?" else text
