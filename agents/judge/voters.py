"""The judges that have to be waited for: a model at an endpoint, and a user's function."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import partial

import orjson
import xxhash

from assayline.agents.blame import Refused
from assayline.agents.judge.replies import ReplyReader, Unreadable
from assayline.agents.judge.rubric import Question
from assayline.agents.llm.client import ChatClient, Completion, Reply
from assayline.agents.llm.fields import SEEDS, fresh_seed
from assayline.agents.llm.retries import Retries
from assayline.agents.llm.samples import all_of, buy_samples
from assayline.agents.llm.services import Finish
from assayline.agents.llm.spending import CONTROL, Receipts
from assayline.agents.user_code.messages import Setup
from assayline.agents.user_code.pool import CodeFailure, UserCode
from assayline.schemas.config.judge import PanelMember
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Record
from assayline.schemas.verdict import Json, VoteDict
from assayline.schemas.waits import Waits

ASKS = 3
_KEPT_REASON = 300
_RECENT, _ENOUGH = 1000, 100
_PLAINLY_THE_RECORD = ("too_long", "filtered")
_FINAL = (*_PLAINLY_THE_RECORD, "keeps_failing")

OpenPasses = dict[int, str]
"""For each pass, by its number, the name that its replies are booked under."""
Outcomes = dict[int, VoteDict | Unreadable]
"""What came of each pass."""


@dataclass(slots=True)
class Case:
    """One round on one record."""

    record: Record
    """The record to vote on."""
    text: str
    """What a model is shown of it."""
    basis: str
    """A hash of the judges and of what they are shown."""
    round: int
    """How many rounds came before."""
    ticket: int
    """The record's place in the queue for calls."""
    receipts: Receipts
    """The replies that this round has paid for."""
    messages: list[dict[str, str]] | None = None
    """The text as it is sent, once a model has been asked."""


class Voter(ABC):
    """Casts one judge's passes, and stops when unreadable replies are the judge's fault."""

    retries: Retries
    """Tries its calls again, and limits how many are in flight."""

    def __init__(self, member: PanelMember, question: Question, max_unreadable: float) -> None:
        self.member = member
        self.name = member.name or ""
        self.question = question
        self.reader = ReplyReader(question.labels)
        self._max_unreadable = max_unreadable
        # First replies only: unreadable passes take longer, so their ends bunch up when the input ends.
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._readable = 0
        self._asking = Counter[int]()
        """How many asks are under way, by their record's ticket."""
        self._known_good: Case | None = None
        self._checking = asyncio.Lock()

    @abstractmethod
    def opened(self) -> AbstractAsyncContextManager[object]:
        """What must be open while it votes."""

    @abstractmethod
    async def _ask(self, case: Case, requests: OpenPasses) -> Outcomes:
        """One paid reply for each pass, booked under its request."""

    def vote(self, number: int, label: str, reason: str | None) -> VoteDict:
        vote: VoteDict = {"judge": self.name, "number": number, "label": label, "flag": label in self.question.flagging}
        if self.member.model:
            vote["model"] = self.member.model
        if reason:
            vote["reason"] = reason[:_KEPT_REASON].encode(errors="replace").decode()
        return vote

    async def cast(self, case: Case, numbers: Sequence[int]) -> Outcomes:
        """These passes, from the cache where they were paid for before. A record that is refused may get fewer."""
        outcomes: Outcomes = {}
        requests: OpenPasses = {}
        for number in numbers:
            sent = f"{case.basis} {self.name} {number} {self.member.seed} {self.member.max_tokens}"
            request = xxhash.xxh3_64_hexdigest(sent.encode())
            if cached := case.receipts.vote_for(request):
                outcomes[number] = cached
            else:
                requests[number] = request
        bought = await self._buy(case, requests)
        problems = [outcome for outcome in bought.values() if isinstance(outcome, Unreadable)]
        if len(problems) < len(bought):
            self._known_good = self._known_good or case
        if any(map(self._in_doubt, problems)):
            await self._prove_healthy(case)
        return outcomes | bought

    async def _buy(self, case: Case, requests: OpenPasses) -> Outcomes:
        return await self._each_alone(case, requests)

    async def _each_alone(self, case: Case, requests: OpenPasses, ask: int = 0) -> Outcomes:
        alone = await all_of(self._insist(case, {number: request}, ask) for number, request in requests.items())
        return {number: outcome for outcomes in alone for number, outcome in outcomes.items()}

    def _in_doubt(self, problem: Unreadable) -> bool:
        """Whether the judge, and not the record, may be the cause."""
        if problem.cause not in _PLAINLY_THE_RECORD:
            return self._max_unreadable < 1
        # A large `max_tokens` or the user's own rubric can make every request too long, or trip a filter.
        member = self.member
        return not self._readable and bool(member.max_tokens or member.extra_body or self.question.is_custom)

    async def _insist(self, case: Case, requests: OpenPasses, ask: int = 0) -> Outcomes:
        """Asks for the passes together, and again alone for each whose reply is unreadable."""
        self._asking[case.ticket] += 1
        try:
            outcomes = await self._ask(case, requests)
            again: OpenPasses = {}
            for number, outcome in outcomes.items():
                self._note(outcome, counts=not ask and requests[number] != CONTROL)
                if isinstance(outcome, Unreadable) and outcome.cause not in _FINAL and ask + 1 < ASKS:
                    again[number] = requests[number]
            return outcomes | await self._each_alone(case, again, ask + 1) if again else outcomes
        finally:
            self._asking[case.ticket] -= 1
            if not self._asking[case.ticket]:
                del self._asking[case.ticket]

    def _note(self, outcome: VoteDict | Unreadable, counts: bool) -> None:
        if not isinstance(outcome, Unreadable):
            self._readable += 1
            if counts:
                self._recent.append(False)
        elif counts and outcome.cause not in _PLAINLY_THE_RECORD:
            self._recent.append(True)
            self._stop_if_mostly_unreadable(outcome)

    def _stop_if_mostly_unreadable(self, latest: Unreadable) -> None:
        bad, seen = sum(self._recent), len(self._recent)
        if seen >= _ENOUGH and bad > self._max_unreadable * seen:
            advice = "check the model and the rubric, or raise max_unreadable if the records are the cause"
            raise self.retries.stop(f"{bad} of {seen} replies are unreadable: {_quoted(latest)}; {advice}")

    async def _prove_healthy(self, case: Case) -> None:
        """Holds an unreadable record back until the judge has shown that it can still be read."""
        before = self._readable
        async with self._checking:
            while self._expects_replies() and (self._readable == before or len(self._recent) < _ENOUGH):
                await asyncio.sleep(0.02)
            self.retries.raise_if_stopped()
            if self._readable == before:
                outcome = (await self._insist(self._control(case), {1: CONTROL}))[1]
                if isinstance(outcome, Unreadable):
                    message = f"even on a plain record, {_quoted(outcome)}; check the model and the rubric"
                    raise self.retries.stop(message)

    def _expects_replies(self) -> bool:
        return not all(map(self.retries.hangs, self._asking))

    def _control(self, payer: Case) -> Case:
        """A record that a working judge can label. The record that made it necessary pays for it."""
        good = self._known_good
        record = good.record if good else self.question.example()
        return Case(record, good.text if good else self.question.text(record), "", 0, -1, payer.receipts)


def _quoted(problem: Unreadable) -> str:
    return f"{problem} (it was {problem.reply[:200]!r})" if problem.reply else str(problem)


class ModelVoter(Voter):
    """A model at a chat endpoint."""

    def __init__(
        self, member: PanelMember, question: Question, max_unreadable: float, client: ChatClient, namesakes: int = 0
    ) -> None:
        """`namesakes` is how many judges before it in the panel are the same model."""
        super().__init__(member, question, max_unreadable)
        self._namesakes = namesakes
        self.client = client
        self.retries = self.client.retries

    def opened(self) -> ChatClient:
        return self.client

    async def _buy(self, case: Case, requests: OpenPasses) -> Outcomes:
        """The first pass, and then the sampled ones, which find its prompt in the provider's cache."""
        sampled = {number: request for number, request in requests.items() if number != 1}
        first = [self._insist(case, {1: requests[1]})] if 1 in requests else []
        outcomes: Outcomes = {}
        if first and not self.member.batch:
            outcomes = await first.pop()
            if isinstance(outcome := outcomes[1], Unreadable) and outcome.cause in _FINAL:
                return outcomes
        # After a restart, a pass whose reply was unreadable is still asked again alone.
        repeated = {number: request for number, request in sampled.items() if case.receipts.asks_for(request)}
        new = {number: request for number, request in sampled.items() if number not in repeated}
        steps = [*first, *([self._insist(case, new)] if new else [])]
        for bought in await all_of(steps + ([self._each_alone(case, repeated)] if repeated else [])):
            outcomes |= bought
        return outcomes

    async def _ask(self, case: Case, requests: OpenPasses) -> Outcomes:
        member = self.member
        case.messages = case.messages or self.question.messages(case.text)
        body: Json = {"messages": case.messages, "temperature": 0 if 1 in requests else member.temperature}
        if member.max_tokens:
            body["max_tokens"] = member.max_tokens
        if member.structured_output:
            body["response_format"] = self.question.response_format
        asked_before = case.receipts.asks_for(next(iter(requests.values())))
        if (seed := self._seed(case, asked_before)) is not None:
            body["seed"] = seed - 1  # Passes count from 1.
        outcomes: Outcomes = {}

        def account_for(numbers: Sequence[int]) -> _Call:
            key = f"{case.receipts.key}:{requests[numbers[0]]}:{asked_before}"
            return _Call(self, case, {number: requests[number] for number in numbers}, key, outcomes)

        bought = await buy_samples(self.client, body, list(requests), case.ticket, account_for, cached=True)
        return {
            number: Unreadable(str(reply), reply.cause, reply.reply) if isinstance(reply, Refused) else outcomes[number]
            for number, reply in bought.items()
        }

    def _seed(self, case: Case, asked_before: int) -> int | None:
        """The first pass's seed, if the user gave one. Asking again with the same would bring the same reply."""
        given = self.member.extra_body.get("seed", self.member.seed)
        if not isinstance(given, int):
            return None
        if not case.basis:
            return fresh_seed()  # A control must reach the model, whatever a gateway has kept.
        turn = (self._namesakes, case.round, asked_before)
        return xxhash.xxh32_intdigest(f"{given} {turn}".encode()) % SEEDS if any(turn) else given

    def read(self, reply: Reply, number: int, shown: str) -> VoteDict:
        content = self.client.redact(reply.content)
        if reply.ending is Finish.PROMPT_CUT:
            raise Unreadable("too long for the model, and the server dropped part of it", "too_long")
        if reply.ending is Finish.FILTERED:
            refusal = self.client.redact(str(reply.message.get("refusal") or content))
            raise Unreadable("stopped by the endpoint's content filter", "filtered", refusal)
        try:
            label, reason = self.reader.read(reply.content, reply.ending, shown)
        except Unreadable as unreadable:
            unreadable.reply = content
            raise
        return self.vote(number, label, reason and self.client.redact(reason))


@dataclass(slots=True)
class _Call:
    """Stores a reply before its slot is given up, so that a crash loses only the calls in flight."""

    voter: ModelVoter
    case: Case
    requests: OpenPasses
    key: str
    outcomes: Outcomes
    """Where it puts what it reads."""

    @property
    def receipts(self) -> Receipts:
        return self.case.receipts

    def reserve(self, control: bool) -> AbstractAsyncContextManager[None]:
        first = next(iter(self.requests.values()))
        control = control or first == CONTROL
        return self.receipts.reserve(control, first, 1 if control else len(self.requests), self.voter.name)

    async def book(self, completion: Completion, control: bool) -> None:
        await self.receipts.book({CONTROL: None} if control else self._votes(completion), completion)

    def _votes(self, completion: Completion) -> dict[str, VoteDict | None]:
        votes: dict[str, VoteDict | None] = {}
        for (number, request), reply in zip(self.requests.items(), completion.replies, strict=False):
            try:
                self.outcomes[number] = votes[request] = self.voter.read(reply, number, self.case.text)
            except Unreadable as unreadable:
                self.outcomes[number], votes[request] = unreadable, None
        return votes


class FunctionVoter(Voter):
    """A user's `async def judge(record, **options)`. Its exceptions are failures of the call."""

    def __init__(self, member: PanelMember, question: Question, max_unreadable: float, waits: Waits) -> None:
        super().__init__(member, question, max_unreadable)
        title = f"the judge {self.name}"
        self.retries = Retries(self.name, member.concurrency, waits, title)
        self._code = UserCode(Setup("judge", member.use or "", dict(member.options)), title, member.timeout, waits)
        self._ever_answered = False

    def opened(self) -> UserCode:
        return self._code

    async def _ask(self, case: Case, requests: OpenPasses) -> Outcomes:
        [(number, request)] = requests.items()
        try:
            call = partial(self._call, case, number, request)
            return {number: await self.retries.call(call, partial(self._probe, case), case.ticket)}
        except Refused as refused:
            return {number: Unreadable(str(refused), refused.cause)}
        except Unreadable as unreadable:
            return {number: unreadable}

    async def _probe(self, payer: Case) -> None:
        try:
            with suppress(Unreadable, BadRecord):
                await self._call(self._control(payer), 1, CONTROL)
        except CodeFailure as failure:
            if self._ever_answered or failure.like_an_outage:
                raise
            raise UserError(f"it has answered no record, and on a plain one {failure}") from None

    async def _call(self, case: Case, number: int, request: str) -> VoteDict:
        async with case.receipts.reserve(request == CONTROL, request, model=self.name):
            with self.retries.silence.awaiting_reply():
                answer = orjson.loads(await self._code.call(case.record))
            given, reason, input_tokens, output_tokens, cost, reply = answer
            self._ever_answered = True
            label = self.reader.label(given)
            vote = self.vote(number, label, reason) if label else None
            await case.receipts.add(request, vote, (int(input_tokens), int(output_tokens)), cost)
        if vote is None:
            labels = ", ".join(self.question.labels)
            raise Unreadable(f"the reply is not one of {labels}", "no_label", reply)
        return vote
