"""Whether two records whose whole inputs are close really are duplicates."""

from assayline.agents.gates.novelty.answers import CLOSE, agreement
from assayline.agents.gates.novelty.words import (
    SHORT,
    Templates,
    Unshared,
    content_words,
    difference,
    hash_of,
    last_question,
    names_differ,
    unshared,
)
from assayline.agents.member import Member

MIN_SHARE = 0.5
"""What two requests have of their own, apart from the sentences that they share, has this share of words in common."""
MIN_SHARE_IF_ANSWERED = 0.4
"""Enough for requests of one line, with no material to share words, where all but the same answer speaks of them."""
NEARLY_EQUAL = 0.85
"""Where the requests differ in a word, answers must agree this well: many right answers differ in little more."""
_LONG_TEXT = 2000
"""A question of more characters is not short, whatever its words."""


def _key(question: str | None) -> int:
    if question is None or len(question) > _LONG_TEXT:
        return 0
    words = set(content_words(question))
    return hash_of(*sorted(words)) if len(words) <= SHORT else 0


class Likeness:
    def __init__(self, same_answer: bool, templates: Templates) -> None:
        self._same_answer, self._own = same_answer, templates.without

    def question_key(self, member: Member) -> int:
        """Equal for any two duplicates of which one has no answer, or a short one. 0 if nothing short is asked."""
        question = self._question(member)
        return _key(question) or (0 if member.turns == 0 else _key(last_question(question)))

    def are_duplicates(self, ours: Member, theirs: Member, reworded: bool = False) -> bool:
        """With `reworded`, they were found by their meaning, so they need have no words in common."""
        assert ours.text is not None and theirs.text is not None
        in_parts = bool(ours.question_at or theirs.question_at)
        if not self._same_answer:
            return not in_parts or self._ask_alike(ours, theirs, self._unshared(ours, theirs), reworded, MIN_SHARE)
        agreed = agreement(ours.answer, theirs.answer) if ours.answer and theirs.answer else 1.0
        if agreed <= CLOSE:
            return False
        telling = bool(ours.answer and theirs.answer and ours.answer.reply)
        if not telling and ours.system and theirs.system and ours.system != theirs.system:
            return False
        if ours.text == theirs.text:
            return True
        if not telling and not (ours.turns or theirs.turns or self.question_key(ours)):
            return True
        on_topic = any(answer.on_topic for answer in (ours.answer, theirs.answer) if answer)
        one_line = "\n" not in ours.text.strip() + theirs.text.strip()
        least = MIN_SHARE_IF_ANSWERED if one_line and on_topic and telling and agreed >= NEARLY_EQUAL else MIN_SHARE
        first, second = own = self._unshared(ours, theirs)
        if not self._ask_alike(ours, theirs, own, reworded, least):
            return False
        words = difference(first.text, second.text)
        if words.none:
            return True
        if names_differ(first.text, second.text) or words.exchanged:
            return False
        pointed = words.short and first.asks and second.asks
        if not telling:
            return not pointed and (reworded or self.question_key(ours) == self.question_key(theirs))
        if reworded or not words.replaced:
            return True
        return agreed >= NEARLY_EQUAL and (on_topic or not pointed)

    def _unshared(self, ours: Member, theirs: Member) -> tuple[Unshared, Unshared]:
        return unshared(self._own(ours.text or ""), self._own(theirs.text or ""))

    def _ask_alike(
        self, ours: Member, theirs: Member, own: tuple[Unshared, Unshared], reworded: bool, least: float
    ) -> bool:
        """Whether they are still close without the greeting, context or history that they share."""
        first, second = own
        if not first.text or not second.text:
            return (ours.turns or 1) == (theirs.turns or 1) or not content_words(first.text or second.text)
        if reworded and not (ours.question_at or theirs.question_at):
            return True
        both_in_parts = ours.question_at and theirs.question_at
        if both_in_parts and difference(self._question(ours), self._question(theirs)).share < least:
            return False
        return difference(first.text, second.text).share >= least

    def _question(self, member: Member) -> str:
        return self._own((member.text or "")[member.question_at :])
