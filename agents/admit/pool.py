"""The records of one suite for which a close prompt is not the whole test.

Answers are looked up first, and prompts only if an answer agrees. Both indexes hold a text once, so neither a prompt
with thousands of samples nor an answer that thousands of prompts share is compared with each of them.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from assayline.agents.admit.groups import Groups
from assayline.agents.admit.likeness import Likeness
from assayline.agents.gates.novelty.answers import as_tokens
from assayline.agents.gates.novelty.finders import Close
from assayline.agents.gates.novelty.gate import Novelty, Prepared
from assayline.agents.gates.novelty.kept import Solution
from assayline.agents.gates.novelty.words import content_words, hash_of
from assayline.agents.member import Member

MAX_TRIALS = 32
"""The solutions of this many close tasks are tried, the closest first."""

_Bucket = tuple[int, int | None, int]
"""The hashes of the media, of a short answer and of a short question."""


class Duplicate(NamedTuple):
    held: Member
    close: Close
    evidence: str
    """What more than their prompts is alike, as the end of a sentence."""


class _Text(NamedTuple):
    key: str
    prepared: Prepared


class _Sought(NamedTuple):
    """A member in the forms that the indexes take."""

    prompt: _Text
    answer: _Text | None
    """Its answer's sketch. Where answers are not compared, the last of its several turns stands here."""
    gist: _Text | None
    """Of a task, its prompt's content words: a reworded template is no longer ignored, and hides a short prompt."""
    bucket: _Bucket | None
    """Set if it has no answer, or a short one."""


@dataclass(slots=True)
class _Held:
    member: Member
    number: int
    prompt: str
    answer: str | None
    gist: str | None
    bucket: _Bucket | None


class MemberPool:
    def __init__(self, novelty: Novelty) -> None:
        self._novelty, self._likeness = novelty, Likeness(novelty.same_answer, novelty.templates)
        self._held: dict[str, _Held] = {}
        self._numbers = count()
        self._prompts, self._gists = Groups(novelty.suite()), Groups(novelty.suite())
        self._answers = Groups(novelty.sketches() if novelty.same_answer else novelty.suite())
        self._buckets: dict[_Bucket, dict[str, None]] = {}
        self._unanswered = 0
        self._further = [finder.suite() for finder in novelty.finders]
        self._expected: dict[str, _Sought] = {}

    def add(self, member: Member) -> None:
        if (uid := member.uid) in self._held:
            return
        prompt, answer, gist, bucket = self._sought(member)
        if prompt.key not in self._prompts.uids:
            for held, form in zip(self._further, member.for_finders, strict=True):
                held.add([form], [prompt.key])
        for groups, text in ((self._prompts, prompt), (self._answers, answer), (self._gists, gist)):
            if text:
                groups.add(*text, uid)
        if bucket:
            self._buckets.setdefault(bucket, {})[uid] = None
        self._unanswered += member.answer is None
        kept = replace(member, opening=None, task=None, trials=None, prepared=None, for_finders=())
        keys = prompt.key, answer.key if answer else None, gist.key if gist else None
        self._held[uid] = _Held(kept, next(self._numbers), *keys, bucket)

    def remove(self, uid: str) -> None:
        if (held := self._held.pop(uid, None)) is None:
            return
        for groups, key in ((self._prompts, held.prompt), (self._answers, held.answer), (self._gists, held.gist)):
            if key:
                groups.remove(key, uid)
        if held.prompt not in self._prompts.uids:
            for further in self._further:
                further.remove(held.prompt)
        if held.bucket:
            del self._buckets[held.bucket][uid]
            if not self._buckets[held.bucket]:
                del self._buckets[held.bucket]
        self._unanswered -= held.member.answer is None

    @contextmanager
    def expecting(self, members: Sequence[Member]) -> Iterator[None]:
        self._expected = {member.uid: self._sought(member) for member in members}
        expected = self._expected.values()
        prompts = dict(sought.prompt for sought in expected)
        answers = dict(sought.answer for sought in expected if sought.answer)
        # The others are seldom looked for by their prompts.
        long = [sought for sought in expected if not sought.answer and not (sought.bucket and sought.bucket[2])]
        self._prompts.foresee(prompts, dict(sought.prompt for sought in long))
        self._answers.foresee(answers, answers)
        try:
            yield
        finally:
            self._expected = {}
            self._prompts.forget(prompts)
            self._answers.forget(answers)

    def duplicates(self, member: Member, presume: bool) -> Iterator[Duplicate]:
        """The closest first. With `presume`, a solution that has not been tried counts as one that passes.

        If there is none and solutions remain to be tried, they are left in `member.untried`.
        """
        tried: dict[Solution, None] = {}
        trials, task = member.trials or {}, member.task
        for held, close, reworded in self._close(member) if self._held else ():
            solution = held.solution
            if held.media != member.media:
                continue
            if not (task and solution):
                if self._likeness.are_duplicates(member, held, reworded):
                    yield Duplicate(held, close, ", with the same answer" if member.answer and held.answer else "")
            elif solution.runtime == task.runtime:
                if solution.code == task.solution:
                    yield Duplicate(held, close, ", with the same solution")
                elif len(tried) < MAX_TRIALS:
                    tried[solution] = None
                    if trials.get(solution, presume):
                        yield Duplicate(held, close, ", and its solution passes these tests")
        member.untried = tuple(solution for solution in tried if solution not in trials)

    def _close(self, member: Member) -> Iterator[tuple[Member, Close, bool]]:
        """Each record with a close prompt whose answer may agree, and whether a further finder found it."""
        sought = self._sought(member)
        shortlist = self._shortlist(member, sought)
        if shortlist is None or shortlist:
            prompts = None
            if shortlist and self._prompts.prefers_few(sum(map(len, shortlist))):
                prompts = {self._held[uid].prompt for listed in shortlist for uid in listed}
            for match in self._prompts.close(*sought.prompt, prompts):
                yield from ((held, match, False) for held in self._among(self._prompts.uids[match.key], shortlist))
            for match in self._gists.close(*sought.gist) if sought.gist and member.task else ():
                yield from ((held, match, False) for held in self._among(self._gists.uids[match.key], None))
            for further, form in zip(self._further, member.for_finders, strict=False):
                for close in further.find(form):
                    yield from ((held, close, True) for held in self._among(self._prompts.uids[close.key], shortlist))

    def _shortlist(self, member: Member, sought: _Sought) -> list[Collection[str]] | None:
        """Sets of uids, outside which it has no duplicate. None if it could have one anywhere."""
        if not self._novelty.same_answer:
            return self._agreeing(sought.answer) if sought.answer and not self._further else None
        long_document = not member.turns and sought.bucket and not sought.bucket[2]
        if member.task or long_document or (member.answer is None and self._unanswered < len(self._held)):
            return None
        buckets = [sought.bucket] if sought.bucket else []
        if member.answer and self._unanswered:
            buckets.append((member.media, None, self._likeness.question_key(member)))
        shortlist: list[Collection[str]] = [self._buckets[bucket] for bucket in buckets if bucket in self._buckets]
        return shortlist + self._agreeing(sought.answer) if sought.answer else shortlist

    def _agreeing(self, answer: _Text) -> list[Collection[str]]:
        return [self._answers.uids[match.key] for match in self._answers.close(*answer)]

    def _among(self, uids: Collection[str], shortlist: list[Collection[str]] | None) -> list[Member]:
        """The earliest first."""
        if shortlist is not None:
            pairs = (sorted((uids, listed), key=len) for listed in shortlist)
            uids = [uid for fewer, more in pairs for uid in fewer if uid in more]
        return [held.member for held in sorted(map(self._held.__getitem__, uids), key=lambda held: held.number)]

    def _sought(self, member: Member) -> _Sought:
        if expected := self._expected.get(member.uid):
            return expected
        assert member.text is not None and member.prepared is not None
        prompt, answer, gist, bucket = _salted(member.text, member.prepared, member.media), None, None, None
        if not self._novelty.same_answer:
            if member.question_at:
                question = member.text[member.question_at :]
                answer = _salted(question, self._novelty.prepare([question])[0], member.media)
        elif member.answer and member.answer.reply:
            salt = member.answer.exact ^ member.media
            answer = _Text(f"{hash_of(member.answer.reply) ^ salt:x}", as_tokens(member.answer.reply, salt))
        else:
            bucket = member.media, member.answer.exact if member.answer else None, self._likeness.question_key(member)
        if (
            member.solution
            and self._novelty.same_answer
            and (words := " ".join(content_words(self._novelty.templates.without(member.text))))
        ):
            gist = _salted(words, self._novelty.prepare([words])[0], member.media)
        return _Sought(prompt, answer, gist, bucket)


def _salted(text: str, prepared: Prepared, media: int) -> _Text:
    """Texts with other media have no token in common."""
    if media:
        prepared = Prepared((np.frombuffer(prepared, np.uint64) ^ np.uint64(media)).tobytes())
    return _Text(f"{hash_of(text) ^ media:x}", prepared)
