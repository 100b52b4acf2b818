"""A client for OpenAI-compatible chat endpoints that waits out their failures."""

import time
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

import orjson

from assayline.agents.blame import Failure, FailureKind, Refused
from assayline.agents.llm.completions import BYTES_A_TOKEN, Completion, CompletionReader, Reply
from assayline.agents.llm.connection import Connection
from assayline.agents.llm.controls import Controls, check_for_cut
from assayline.agents.llm.failures import BadKey, UnsupportedField, classify
from assayline.agents.llm.fields import Fields, Refusal, anew, without
from assayline.agents.llm.limits import Pace
from assayline.agents.llm.retries import Retries, tickets
from assayline.schemas.config.judge import Endpoint
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import Json
from assayline.schemas.waits import Waits

__all__ = ["Account", "ChatClient", "Completion", "Refused", "Reply"]


class Account(Protocol):
    """Books the calls of one request. It is used while a call holds its slot, so a slow one slows calls."""

    @property
    def key(self) -> str:
        """A name for the request, or empty. It is the same after a restart, and new for a top-up or a repeated ask."""

    def reserve(self, control: bool) -> AbstractAsyncContextManager[None]:
        """Waits until a call may be paid for, and is held until that call is booked or has failed."""

    async def book(self, completion: Completion, control: bool) -> None:
        """A paid answer. `control` if only its cost counts: it is to a control, or has no reply to use."""


class _Unbooked:
    key = ""

    def reserve(self, control: bool) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def book(self, completion: Completion, control: bool) -> None:
        pass


@dataclass(slots=True)
class _Asking:
    """One request, over all its tries."""

    body: Json
    account: Account
    control: bool = False
    refused: tuple[UnsupportedField, ...] = ()
    """The fields that the endpoint refuses only with this record."""
    was_answered: bool = False

    def do_without(self, refusal: Refusal, request: Json) -> None:
        if isinstance(refusal, Failure):
            raise refusal
        if refusal.field not in request:
            raise Failure(FailureKind.REJECTED, f"it refuses {refusal.field}, which was not sent")
        self.refused += (refusal,)


class ChatClient:
    """An async context manager."""

    def __init__(
        self, endpoint: Endpoint, waits: Waits, role: str = "the model", instruction: str | None = None
    ) -> None:
        """`instruction` is the user's own system message, if every request starts with it. So does every control."""
        where = f"{endpoint.model} at {endpoint.base_url}"
        self.retries = Retries(where, endpoint.concurrency, waits, f"{role} {endpoint.model}")
        self.endpoint = endpoint
        self.fields = Fields(endpoint)
        self._requests = Pace(endpoint.requests_per_minute) if endpoint.requests_per_minute else None
        self._tokens = Pace(endpoint.tokens_per_minute) if endpoint.tokens_per_minute else None
        self._controls = Controls(instruction)
        self._last_output = 0
        # A live call has no discount.
        self._reader = CompletionReader(endpoint.model_copy(update={"batch": False}), self.redact)

    async def __aenter__(self) -> Self:
        self._connection = Connection(self.endpoint)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    def redact(self, text: str) -> str:
        """The endpoint's words without our secrets, for keeping or showing."""
        return self._connection.redact(text)

    async def complete(self, body: Json, ticket: int | None = None, account: Account | None = None) -> Completion:
        """The answer to `body`, which needs no `model`.

        Waits for as long as the endpoint is down or busy. Raises `UserError` for what the user must fix, and
        `Refused` when this one request can never succeed.
        """
        return await self._send(body, next(tickets) if ticket is None else ticket, account or _Unbooked())

    async def _send(self, body: Json, ticket: int, account: Account) -> Completion:
        """Gets one answer and books it. `self._request(body)` is what goes to the endpoint."""
        asking = _Asking(body, account)
        return await self.retries.call(partial(self._call, asking), partial(self._control, asking), ticket)

    def _request(self, body: Json) -> Json:
        return self.fields.request(body)

    async def _control(self, payer: _Asking) -> Completion:
        good = self._controls.instead_of(payer.body)
        return await self._call(_Asking(anew(good), payer.account, control=True))

    async def _call(self, asking: _Asking) -> Completion:
        async with self.fields.in_turn(asking.body):
            while True:
                request = self._request(asking.body)
                for refused in asking.refused:
                    request = without(request, refused.field, refused.instead)
                try:
                    completion = await self._exchange(anew(request) if asking.was_answered else request, asking)
                    break
                except (UnsupportedField, Failure) as problem:
                    if not _is_refusal(problem):
                        raise
                    if not await self.fields.learn(request, problem, partial(self._trial, asking.account)):
                        asking.do_without(problem, request)
        return completion

    async def _trial(self, payer: Account, request: Json) -> Refusal | None:
        try:
            await self._exchange(request, _Asking(request, payer, control=True))
        except Refused as refusal:
            return Failure(FailureKind.REJECTED, str(refusal))
        except (UnsupportedField, Failure) as problem:
            if not _is_refusal(problem):
                raise
            return problem
        return None

    async def _exchange(self, request: Json, asking: _Asking) -> Completion:
        payload, wanted = orjson.dumps(request), request.get("n", 1)
        expected = len(payload) // BYTES_A_TOKEN + self._last_output * wanted
        if self._tokens:
            await self._tokens.take(expected)
        if self._requests:
            await self._requests.take(1)
        slots = self.retries.slots
        async with asking.account.reserve(asking.control):
            started, company = time.monotonic(), slots.in_flight
            completion = await self._post(request, asking, payload)
            del completion.replies[wanted:]
            if not completion.problem:
                self.fields.answered(request, min(wanted, len(completion.replies) + completion.dropped))
            if self._tokens:
                self._last_output = completion.output_tokens // max(1, len(completion.replies))
                self._tokens.correct(completion.input_tokens + completion.output_tokens - expected)
            slots.timed(time.monotonic() - started, company, self.endpoint.timeout)
            check = None
            if completion.doubted and not asking.control:
                check = await check_for_cut(completion, request, partial(self._post, asking=asking))
            if not (asking.control or completion.problem):
                self._controls.remember(asking.body, len(payload))
            await asking.account.book(completion, asking.control or bool(completion.problem))
            if check:
                await asking.account.book(check, True)
        if completion.problem:
            raise completion.problem
        return completion

    async def _post(self, request: Json, asking: _Asking, payload: bytes = b"") -> Completion:
        payload = payload or orjson.dumps(request)
        with self.retries.silence.awaiting_reply():
            status, raw, retry_after = await self._connection.post(payload)
        if status == 200:
            # A gateway keeps such an answer, even one that is of no use.
            asking.was_answered = True
        completion = self._reader.read(raw, request, len(payload)) if status == 200 else None
        if completion is None:
            problem = classify(status, raw, retry_after, self.fields.ours(request), self.redact)
            raise self._explain(problem, status, raw)
        return completion

    def _explain(self, problem: Exception, status: int, raw: bytes) -> Exception:
        if isinstance(problem, BadKey):
            return UserError(f"{problem}; {self._connection.key_advice}")
        if status == 404 and self._controls.has_answered and not raw.lstrip().startswith(b"{"):
            return Failure(FailureKind.BUSY, "HTTP 404 from a proxy that has lost its server")
        return problem


def _is_refusal(problem: Refusal) -> bool:
    return isinstance(problem, UnsupportedField) or (problem.kind is FailureKind.REJECTED and not problem.paid)
